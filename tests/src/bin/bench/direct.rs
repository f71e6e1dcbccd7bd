//! The direct path: a sandbox on the host's network with a CIDR rule, no sandbox, and an nftables set.

use egress_tests::load::{self, ORIGIN_IP, Options, interleave, number_after, with_peers};
use egress_tests::{ALICE, Record};

use crate::table::Bound::{AtLeast, AtMost};
use crate::table::Row;

/// With no connection tracking, which would slow it. It is in place only for its own turns.
const NFTABLES: &str = "table inet wall {
    set allowed {
        type ipv4_addr . inet_service; flags interval
        elements = { 198.51.100.0/24 . 80, 198.51.100.0/24 . 5201 }
    }
    chain output {
        type filter hook output priority filter; policy drop
        ip daddr . tcp dport @allowed accept
    }
}
";

pub(crate) fn run(options: &Options) -> Vec<Row> {
    let lab = load::lab();
    let _origin = load::origin(&lab);
    let mut iperf = lab.internet.sh(&with_peers("iperf3 --server --interval 0 --forceflush")).spawn();
    load::policy(&lab, &["bot: {network: host, allow: ['198.51.100.0/24:80', '198.51.100.0/24:5201']}"]);
    let _daemon = lab.daemon();

    let nft = |rules: &str| _ = lab.sh(&with_peers("nft -f -")).input(rules).output().assert_success();
    let run = |contender, line: &str| {
        let script = with_peers(line);
        let command = if contender == 0 { lab.sandbox().sh(&script) } else { lab.sh(&script).user(ALICE) };
        (contender == 2).then(|| nft(NFTABLES));
        let output = command.output();
        (contender == 2).then(|| nft("delete table inet wall\n"));
        output.assert_success().assert_never_says("Non-2xx");
        output.stdout
    };
    let rounds = options.pick(7, 1);
    let throughput = interleave(rounds, |contender| {
        while !iperf.read_line().contains("Server listening") {}
        let report = run(contender, &format!("iperf3 --client {ORIGIN_IP} --time 1 --json"));
        let report: Record = serde_json::from_str(&report).expect("iperf3 prints JSON");
        report["end"]["sum_received"]["bits_per_second"].as_f64().expect("iperf3 got through") / 1e9
    });
    let mut refused = [0.0; 3];
    let connections = interleave(rounds, |contender| {
        let line = format!("wrk -t 1 -c 8 -d 1 -H 'Connection: close' http://{ORIGIN_IP}/small");
        let report = run(contender, &line).replace(',', " ");
        if report.contains("Socket errors") {
            refused[contender] += number_after(&report, "Socket errors: connect");
        }
        number_after(&report, "Requests/sec:")
    });

    assert_eq!(refused[1..], [0.0; 2], "the peers refused connections");

    let row = |work, unit, least, [ours, unconfined, nftables]: [f64; 3]| {
        Row::new(work, ours, unit).against("unconfined", unconfined, AtLeast(least)).against(
            "nftables",
            nftables,
            AtLeast(1.0),
        )
    };
    vec![
        row("throughput", "Gbit/s", 0.97, throughput),
        row("new connections", "a second", 0.9, connections),
        // The wall refuses a flow when the daemon is too far behind with its records.
        Row::new("of those, refused", refused[0], "in all").goal(AtMost(0.0)),
    ]
}
