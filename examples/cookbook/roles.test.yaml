principal: {id: vic, roles: [viewer]}
cases:
  - {name: a viewer reads, tool: get_page, labels: [read], expect: allow, by: [viewers-read]}
  - {name: a viewer does not write, tool: save_page, labels: [write], expect: deny}
  - {name: a tool without a label is denied, tool: drop_wiki, expect: deny}
  - {name: an editor reads, principal: &ed {id: ed, roles: [editor]}, tool: get_page, labels: [read], expect: allow}
  - {name: an editor writes, principal: *ed, tool: save_page, labels: [write], expect: allow, by: [editors-write]}
