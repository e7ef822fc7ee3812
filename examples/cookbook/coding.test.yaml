principal: alice
cases:
  - {name: a known command, tool: shell, facts: &git {programs: [git], commands: [git status], writes: []}, expect: allow}
  - {name: another one, tool: shell, facts: {<<: *git, commands: [git push]}, expect: review}
  - {name: a redirection, tool: shell, facts: {<<: *git, writes: [.bashrc]}, expect: review}
  - {name: the user confirms it, tool: shell, approve: {requester: alice}, expect: allow}
