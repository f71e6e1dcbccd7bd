version: 1
registries: [packages.acme.example]
data_classes:
  customer-email: {kind: email, shown_by: [crm.acme.example, get_ticket]}
  ticket-id: {regex: 'TCK-\d{6}'}
agents:
  triage:
    users: [triage]
    mode: enforce
    network: isolated
    listen: [8080]
    listen_users: [nginx]
    nesting: true
    files: {write: [~/notes, /srv/data], read: [~/.kube/config], hide: [.env]}
    allow:
      - docs.acme.example
      - "*.cdn.acme.example"
      - {host: github.com:22, check: address}
      - 10.20.0.0/16:5432
      - localhost:11434
      - unix: /run/broker.sock
      - {preset: anthropic, may_carry: [customer-email]}
      - {host: db.corp.example, ports: [5432], protocol: tcp, addresses: [10.20.0.0/16], check: address}
      - {host: crm.acme.example, check: payload, may_carry: [customer-email, ticket-id]}
      - {host: mcp.acme.example, mcp: true, ca: roots.pem, sanitize: [params.body], scan: {max_base64: 5MB}}
      - host: api.github.com
        requests: ["GET /repos/acme/**", "POST /repos/acme/support/issues"]
        credential: {header: Authorization, prefix: "Bearer ", file: /etc/egress/github.token, env: GITHUB_TOKEN}
      - {host: pypi.corp.example, exception: {reason: notebook installs, risk: high, expires: 2027-03-01}}
    deny: [admin.cdn.acme.example, {host: "*.telemetry.example", alert: false}]
    scan: {max_payload: 1MB, max_base64: 4KB}
    budget: {calls_per_day: 200, bytes_per_day: 100MB, hosts_per_day: 20, calls_per_minute: 30, on_exceed: freeze}
    rego: triage.rego
    tools:
      get_ticket: {}
      fetch:
        may_carry: [ticket-id]
        exception: {reason: reads the manual, risk: low, expires: 2027-02-01, hosts: [docs.acme.example]}
      send_reply:
        bind: {to: {from: get_ticket, field: email, key: ticket_id}, team: {context: team}}
        sanitize: [body]
    output:
      links: [help.acme.example]
      images: {"https://cdn.acme.example/": "https://store.acme.example/cdn/"}
alerts:
  - {webhook: "https://hooks.acme.example/egress", format: json, events: [deny, freeze]}
  - {webhook_file: pager.url, format: pagerduty, routing_key_file: pager.key}
metrics: {listen: "127.0.0.1:9464"}
audit: {rotate: 16MiB, keep_days: 90, keep_size: 2GB}
proxy: {url: "http://proxy.corp.example:3128", credentials_file: proxy.login, bypass: ["*.corp.example", 10.0.0.0/8]}
