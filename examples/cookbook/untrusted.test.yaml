principal: alice
cases:
  - &send {name: before reading anything, tool: post_message, labels: [outbound], expect: allow}
  - {<<: *send, name: after reading mail, history: {labels: [untrusted]}, expect: review}
  - {<<: *send, name: the user confirms it, approve: {requester: alice}, expect: allow, by: [users-confirm]}
  - {<<: *send, name: nobody else can, principal: bob, approve: {requester: alice}, expect: deny}
