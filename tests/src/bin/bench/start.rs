//! `egress-run -- true`, from its start to its end, and how soon a denied `connect` fails.

use egress_tests::load::{self, Client, Flood, LOAD, ORIGIN, Options, Work, interleave};
use egress_tests::{ALICE, wait_until};

use crate::table::{Bound::AtMost, Row};

pub(crate) fn run(options: &Options) -> Vec<Row> {
    let lab = load::lab();
    load::policy(&lab, &[&format!("bot: {{users: [alice], allow: [{ORIGIN}]}}")]);
    let _daemon = lab.daemon();
    let (mut root, mut alice) = (Client::unconfined(&lab), Client::start(lab.command(LOAD).user(ALICE)));
    let on_demand =
        format!("egress-run --state-dir /var/lib/on-demand --user alice --allow {ORIGIN} -- true");
    let daemons = || lab.processes().iter().filter(|(_, name)| name == "egress-agent").count();

    let times = options.pick(5, 1);
    let [as_root, as_user, on_demand, bare] = interleave(options.pick(15, 1), |contender| {
        let micros = match contender {
            0 => root.time(&Work::command("egress-run --user alice -- true").times(times)),
            1 => alice.time(&Work::command("egress-run -- true").times(times)),
            2 => root.time(&Work::command(&on_demand).times(1)),
            _ => root.time(&Work::command("true").times(times)),
        };
        wait_until("the daemon that was started on demand has gone", || daemons() == 1);
        micros / 1e3
    });
    let row = |how, figure, goal| {
        Row::new(format!("`egress-run -- true`, {how}"), figure, "ms")
            .goal(AtMost(goal))
            .beside("`true`", bare)
    };
    let denied = Client::of(&lab, "bot").time(&Work::Flood(vec![Flood::Denials]).times(100));
    vec![
        row("as root", as_root, 10.0),
        row("as a user", as_user, 10.0),
        row("on demand", on_demand, 50.0),
        Row::new("a denied `connect`", denied, "µs").goal(AtMost(100_000.0)),
    ]
}
