principal: alice
cases:
  - name: an address in a prompt
    prompt: Write to jane.doe@example.org today.
    expect: allow
    altered: Write to [REDACTED:email] today.
  - name: our own address stays
    prompt: Write to help@example.com today.
    expect: allow
    by: [everyone]
  - name: a tool's result keeps its shape
    tool: get_customer
    result: {id: 7, card: 4111 1111 1111 1111}
    expect: allow
    altered: {id: 7, card: "[REDACTED:credit_card]"}
