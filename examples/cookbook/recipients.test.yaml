principal: alice
cases:
  - {name: inside, tool: send_email, facts: {email_domains: [example.com, example.org]}, expect: allow}
  - {name: one outsider, tool: send_email, facts: {email_domains: [example.com, evil.test]}, expect: deny}
