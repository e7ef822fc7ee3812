principal: alice
cases:
  - {name: a shared file, tool: read_file, facts: {real_path: /srv/shared/a.txt}, expect: allow}
  - {name: a folder with a like name, tool: read_file, facts: {real_path: /srv/shared-hr/a.txt}, expect: deny}
  - {name: a hidden file, tool: read_file, facts: {real_path: /srv/shared/.env}, expect: deny, by: [no-hidden-files]}
