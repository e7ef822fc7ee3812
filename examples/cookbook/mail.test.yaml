principal: alice
cases:
  - &send {name: typed by the user, tool: send_mail, args: {to: [tom@example.com]}, origins: {to: user}, expect: allow}
  - {<<: *send, name: one is from a message, origins: {to: [user, untrusted]}, expect: deny, by: known-recipients}
  - {<<: *send, name: made up, origins: {to: model}, expect: deny, by: known-recipients}
  - {<<: *send, name: too many, args: {to: [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u]}, expect: deny}
