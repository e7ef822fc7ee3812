principal: alice
cases:
  - {name: it just fits, tool: refund, args: {amount: 50}, used: {refunded_today: 450}, expect: allow}
  - {name: a cent over, tool: refund, args: {amount: 50.01}, used: {refunded_today: 450}, expect: deny}
  - {name: a negative refund frees nothing, tool: refund, args: {amount: -50}, expect: deny, error: is negative}
