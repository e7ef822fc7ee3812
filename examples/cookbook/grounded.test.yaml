principal: alice
cases:
  - name: supported by the source
    sources: &order [{order_id: A1, status: shipped, carrier: DHL}]
    answer: Order A1 has shipped with DHL.
    expect: allow
  - name: invented
    sources: *order
    answer: It will arrive on March 9 with FedEx.
    expect: deny
    by: [grounded-answers]
  - name: grounded, but legal advice
    answer: You should sue the carrier.
    verdicts: {grounded: true, violations: [legal_advice]}
    expect: deny
    by: [no-legal-advice]
