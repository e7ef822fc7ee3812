principal: alice
cases:
  - {name: her own order, tool: get_order, facts: {owner: alice}, expect: allow, by: [own-orders]}
  - {name: someone else's, tool: get_order, facts: {owner: bob}, expect: deny}
  - {name: an unknown order looks the same, tool: get_order, expect: deny}
