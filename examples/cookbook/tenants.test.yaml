principal: {id: alice, tenant: acme}
cases:
  - &read {name: her tenant's data, tool: get_invoice, labels: [tenant-data], facts: {tenant: acme}, expect: allow}
  - {<<: *read, name: another tenant's, facts: {tenant: globex}, expect: deny, by: [same-tenant]}
  - {<<: *read, name: no fact was supplied, facts: {}, expect: deny, by: [same-tenant]}
  - {<<: *read, name: a user with no tenant, principal: alice, facts: {tenant: ""}, expect: deny, by: []}
