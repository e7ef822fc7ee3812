principal: alice
cases:
  - {name: a subdomain, tool: fetch, args: {url: "https://a.example.com/"}, facts: {url_host: a.example.com}, expect: allow}
  - {name: a like name, tool: fetch, args: {url: "https://myexample.com/"}, facts: {url_host: myexample.com}, expect: deny}
  - {name: without TLS, tool: fetch, args: {url: "http://example.com/"}, facts: {url_host: example.com}, expect: deny}
