principal: alice
cases:
  - {name: a count, tool: run_sql, facts: &count {only_reads: true, tables: [orders], functions: [COUNT]}, expect: allow}
  - {name: a write, tool: run_sql, facts: {<<: *count, only_reads: false}, expect: deny}
  - {name: another table, tool: run_sql, facts: {<<: *count, tables: [orders, salaries]}, expect: deny}
  - {name: another function, tool: run_sql, facts: {<<: *count, functions: [PG_SLEEP]}, expect: deny}
