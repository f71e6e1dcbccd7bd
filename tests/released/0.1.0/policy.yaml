version: 1
data_classes:
  customer: {kind: email, shown_by: [crm.example]}
agents:
  support:
    users: [alice]
    scan: {max_payload: 1MB}
    allow:
      - {host: crm.example, may_carry: [customer]}
      - tracker.example
      - preset: anthropic
    deny: [paste.example]
    budget: {calls_per_day: 100, bytes_per_day: 10MB}
  frozen:
    allow: ["tracker.example:7"]
  blocked:
    network: host
    allow: ["tracker.example:7"]
    budget: {calls_per_day: 1, on_exceed: block}
audit: {rotate: 1MB}
