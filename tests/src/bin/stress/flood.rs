//! One sandbox floods the daemon. Its neighbour keeps its speed and its records, the disk keeps some room,
//! and the sandbox's limits say what they are.

use std::time::Duration;

use egress_tests::load::{self, Client, Flood, ORIGIN, Options, Order, Target, Work, interleave};
use egress_tests::{Lab, Running, STATE_DIR, wait_until};
use nix::sys::statvfs::statvfs;

use crate::{check, check_timing, faults};

const ALL: [Flood; 4] = [Flood::Denials, Flood::Lookups, Flood::Connections, Flood::HalfOpen];

pub(crate) fn run(options: &Options) {
    neighbour(options);
    small_disk(options);
    limits();
}

fn neighbour(options: &Options) {
    let (lab, _origin) = scene();
    let _daemon = lab.daemon();
    let (mut neighbour, mut connections) = (Client::of(&lab, "neighbour"), 0);
    let (rounds, millis) = options.pick((5, 1000), (1, 200));
    for kinds in ALL.chunks(1).chain([&ALL[..]]) {
        let (mut sent, spin) = (0, vec![Flood::Spin; kinds.len()]);
        let [normal, flooded, busy] = interleave(rounds, |turn| {
            // A new one each time, so that nothing of a flood is left for the next turn.
            let flooder = [None, Some(kinds), Some(&spin[..])][turn].map(|kinds| {
                let mut flooder = Client::of(&lab, "flooder");
                flooder.begin(&flood(kinds, millis + 200));
                flooder
            });
            std::thread::sleep(Duration::from_millis(100));
            let outcome = neighbour.run(&honest_work(millis));
            connections += outcome.done;
            if let Some(mut flooder) = flooder {
                sent += flooder.outcome().done * usize::from(turn == 1);
                flooder.finish();
            }
            outcome.p99.expect("it was done")
        });
        assert!(sent > 0, "there was no flood of {kinds:?}");
        let (ratio, of_busy_loops) = (flooded / normal, busy / normal);
        let claim = format!(
            "beside {sent} of {kinds:?}, p99 is {flooded:.0} µs, {ratio:.2} times normal \
             (at most 2, or the {of_busy_loops:.2} beside as many threads that only spin)"
        );
        check_timing(options, ratio <= of_busy_loops.max(2.0), claim);
    }
    check_records(&lab, neighbour, connections);
}

fn small_disk(options: &Options) {
    let (lab, _origin) = scene();
    let size = options.pick("8M", "2M");
    let mount = format!("mount --mkdir -t tmpfs -o size={size},mode=755 small {STATE_DIR}");
    lab.sh(&mount).output().assert_success();
    let _daemon = lab.daemon();
    let (mut neighbour, mut flooder) = (Client::of(&lab, "neighbour"), Client::of(&lab, "flooder"));
    // No denials yet, since among many the one that is looked for would only be counted.
    wait_until("the flooder is cut off", || {
        flooder.attempt(&flood(&[Flood::Connections; 4], 500)).failed > 0
            && !lab.audit().matching("reason=log_unavailable").is_empty()
    });
    let millis = options.pick(10_000, 500);
    flooder.begin(&flood(&ALL[..3], millis));
    let connections = neighbour.run(&Order { pause: 100_000, ..honest_work(millis) }).done;
    flooder.outcome();
    let disk = statvfs(STATE_DIR).expect("it is mounted");
    let free = 100 * disk.blocks_available() / disk.blocks();
    check(free >= 10, format!("the flooder is cut off with {free}% of a disk of {size} free"));
    check_records(&lab, neighbour, connections);
}

fn limits() {
    let (lab, _origin) = scene();
    // With no denials among them, the look-ups are not slowed.
    load::policy(
        &lab,
        &[&format!("flooder: {{allow: ['{ORIGIN}:80', '*.{ORIGIN}', '*.unlisted.example']}}")],
    );
    let _daemon = lab.daemon();
    for (kind, limit) in [(Flood::HalfOpen, "open connections"), (Flood::Lookups, "look-ups under way")] {
        if matches!(kind, Flood::Lookups) {
            // They then stay under way.
            faults::silence_dns(&lab, true);
        }
        let mut flooder = Client::of(&lab, "flooder");
        let outcome = flooder.attempt(&Order { times: 2500, pause: 500, ..flood(&[kind], 9000) });
        flooder.finish();
        let refused =
            lab.audit().matching("reason=sandbox_limit").iter().any(|record| record["detail"] == limit);
        check(
            refused,
            format!("of {} {limit}, some are refused with `sandbox_limit`", outcome.done + outcome.failed),
        );
    }
}

fn scene() -> (Lab, Running) {
    let lab = load::lab();
    let origin = load::origin(&lab);
    let allow = format!("{{allow: [{{host: {ORIGIN}, ports: [80, 443]}}, '*.{ORIGIN}']}}");
    load::policy(&lab, &[&format!("neighbour: {allow}"), &format!("flooder: {allow}")]);
    (lab, origin)
}

/// In plain HTTP, so that the time is the daemon's and not that of a handshake.
fn honest_work(millis: u64) -> Order {
    Order { pause: 1000, ..Work::Connect.lasting(millis).to(Target::http(ORIGIN)) }
}

fn flood(kinds: &[Flood], millis: u64) -> Order {
    Work::Flood(kinds.into()).lasting(millis).to(Target::http(ORIGIN))
}

fn check_records(lab: &Lab, neighbour: Client, connections: usize) {
    neighbour.finish();
    let [opened, closed] = ["event=connect decision=allow", "event=close"]
        .map(|kind| lab.audit().matching(&format!("agent=neighbour {kind}")).len());
    let claim =
        format!("the neighbour's {connections} connections have {opened} decisions and {closed} closes");
    check(opened == connections && closed == connections, claim);
    lab.assert_log_verifies();
}
