principal: alice
cases:
  - {name: under the new cap, tool: refund, args: {amount: 200}, expect: allow, shadow: {}}
  - {name: over it and still allowed, tool: refund, args: {amount: 201}, expect: allow, shadow: {lower-cap: deny}}
