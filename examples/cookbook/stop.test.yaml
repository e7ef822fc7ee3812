principal: {id: bob, tenant: acme}
cases:
  - {name: alice is stopped, principal: {id: alice, tenant: acme}, tool: lookup, expect: deny, by: [stop-alice]}
  - {name: nobody refunds, tool: refund, expect: deny, by: [stop-refunds]}
  - {name: the rest goes on, tool: lookup, expect: allow, by: [everyone]}
