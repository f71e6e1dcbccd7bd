//! What the gate adds to a tool call.
//!
//! Each way in is timed against the same exchange without the gate, in interleaved rounds. The call is
//! scanned for secrets and a data class, has two bound arguments and a sanitised one, and is recorded.

use std::time::Instant;

use egress_tests::load::{self, Options, median};
use egress_tests::{POLICY_FILE, Running};
use serde_json::{Value, json};

use crate::table::{Bound::AtMost, Row};

const CALLS_PER_ROUND: usize = 250;

const POLICY: &str = "version: 1
data_classes: {customer: {kind: email, shown_by: [get_ticket]}}
agents:
  plain:
    tools: &tools
      get_ticket: {}
      send_reply:
        bind: {to: {from: get_ticket, field: email, key: ticket_id}, team: {context: team}}
        sanitize: [body]
  rego: {tools: *tools, rego: bench.rego, budget: {calls_per_day: 1000000}}
";
const REGO: &str = r#"package egress
allow if {
    input.tool in {"get_ticket", "send_reply"}
    data.usage[input.agent].calls_today < data.budgets[input.agent].max_calls
}"#;

/// A program that answers each line with one, and how long it took each time.
struct Arm {
    program: Running,
    line: String,
    micros: Vec<f64>,
}

pub(crate) fn run(options: &Options) -> Vec<Row> {
    let (lab, rounds) = (load::lab(), options.pick(20, 1));
    lab.write(POLICY_FILE, POLICY);
    lab.write("/etc/egress/bench.rego", REGO);
    lab.write("/srv/server", include_str!("mcp_server.py"));
    let _daemon = lab.daemon();

    let body =
        "Thanks for the report. The export failed, and **no data was lost**. See [the guide](/help).\n\n"
            .repeat(10);
    let (ticket, reply) = (json!({"ticket_id": "42"}), json!({"ticket_id": "42", "body": body}));
    let call = |tool, arguments| json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
    let by_mcp = [call("get_ticket", &ticket), call("send_reply", &reply)];
    let by_line = [
        json!({"tool": "get_ticket", "arguments": ticket, "result": {"email": "customer@mail.example"}}),
        json!({"tool": "send_reply", "arguments": reply}),
    ];
    let arm = |agent, command, [first, line]: &[Value; 2]| {
        let mut program = lab.sandbox().agent(agent).options("--context team=billing").sh(command).spawn();
        program.send(format!("{first}\n"));
        program.read_line();
        Arm { program, line: format!("{line}\n"), micros: Vec::new() }
    };
    let mut ways = [
        ("egress gate", "plain", "exec cat", "exec egress gate", &by_line),
        ("egress mcp", "plain", "exec /srv/server", "exec egress mcp -- /srv/server", &by_mcp),
        ("egress gate", "rego", "exec cat", "exec egress gate", &by_line),
    ]
    .map(|(name, agent, bare, gated, lines)| {
        (name, agent, [bare, gated].map(|command| arm(agent, command, lines)))
    });
    for _ in 0..rounds {
        ways.iter_mut().flat_map(|(.., arms)| arms).for_each(Arm::round);
    }

    let rows = ways.map(|(name, agent, arms)| {
        let [bare, gated] = arms.map(Arm::median);
        let row = Row::new(format!("`{name}`, {agent}: time added to a call"), gated - bare, "µs");
        let row = row.beside("a call without the gate", bare);
        if agent == "plain" { row.goal(AtMost(200.0)) } else { row }
    });
    // A refusal is quicker than a call, so none may be among those that were timed.
    lab.audit().assert_none("decision=deny");
    assert_eq!(lab.audit().matching("decision=allow tool=send_reply").len(), 3 * rounds * CALLS_PER_ROUND);
    rows.into()
}

impl Arm {
    fn round(&mut self) {
        for _ in 0..CALLS_PER_ROUND {
            let start = Instant::now();
            self.program.send(&self.line);
            self.program.read_line();
            self.micros.push(start.elapsed().as_secs_f64() * 1e6);
        }
    }

    fn median(self) -> f64 {
        self.program.finish().assert_success();
        median(self.micros)
    }
}
