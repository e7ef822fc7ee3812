principal: {id: alice, roles: [support]}
cases:
  - {name: at the limit, tool: refund, args: {amount: 100}, expect: allow}
  - {name: a cent above, tool: refund, args: {amount: 100.01}, expect: review, by: [large-refund]}
  - {name: too much to approve, tool: refund, args: {amount: 1000.01}, expect: deny}
  - {name: negative, tool: refund, args: {amount: -5}, expect: deny, by: [refund-range]}
  - {name: not a number, tool: refund, args: {amount: .nan}, expect: deny, error: not a finite number}
  - {name: a colleague cannot approve, tool: refund, approve: {requester: bob}, expect: deny}
  - name: a manager can
    principal: {id: maria, roles: [manager]}
    tool: refund
    approve: {requester: alice, held_by: [large-refund]}
    expect: allow
