//! A policy, a log and a payload, each at one size and at ten times that: CPU time and peak memory may
//! grow no faster than the input.

use std::time::Duration;

use egress_tests::Lab;
use egress_tests::load::{self, Client, ORIGIN, Options, Process, Target, Work, number_after};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::{check, check_timing};

/// Ten times, with room for noise and for caches that the larger input does not fit. A square would be 100.
const MOST_TIME: f64 = 15.0;
/// Buffers grow by doubling.
const MOST_MEMORY: f64 = 12.0;

/// Seconds of CPU time, and the peak of memory in kB.
type Cost = (f64, f64);

pub(crate) fn run(options: &Options) {
    let lab = load::lab();
    let _origin = load::origin(&lab);
    let compare = |what, size: usize, cost: fn(&Lab, usize) -> Cost| {
        let [(time, memory), (long, large)] = [size, 10 * size].map(|size| {
            // The keys too, or the daemon would rightly report that its log is lost.
            lab.sh("rm -rf /var/lib/egress/audit /var/lib/egress/keys").output().assert_success();
            cost(&lab, size)
        });
        let what = format!("{size} {what}, then ten times as many");
        check_timing(options, long <= MOST_TIME * time, format!("{what}: {time:.3} s, then {long:.3} s"));
        check(large <= MOST_MEMORY * memory, format!("{what}: {memory} kB, then {large} kB"));
    };
    compare("rules", options.pick(10_000, 200), policy);
    compare("requests in the log", options.pick(20_000, 100), log);
    compare("bytes of payload", options.pick(5_000_000, 100_000), payload);
}

/// The daemon reads it, starts a sandbox under it, and reads it again.
fn policy(lab: &Lab, rules: usize) -> Cost {
    let rule = |n: usize| match n % 3 {
        0 => format!("\n    - {}:22", std::net::Ipv4Addr::from_bits(0x0a00_0000 + n as u32)),
        1 => format!("\n    - '*.zone{n}.example'"),
        _ => format!("\n    - api.host{n}.example"),
    };
    load::policy(
        lab,
        &[&format!("bot:\n    allow:\n    - {ORIGIN}{}", (1..rules).map(rule).collect::<String>())],
    );
    let daemon = lab.daemon();
    let mut client = Client::of(lab, "bot");
    client.run(&Work::Connect.times(1));
    lab.egress("reload").output().assert_success();
    client.finish();
    let cost = so_far(Process::of(&daemon));
    daemon.stop().assert_success();
    cost
}

/// It is verified, listed and reported on.
fn log(lab: &Lab, requests: usize) -> Cost {
    load::policy(lab, &[&format!("bot: {{allow: [{{host: {ORIGIN}, ports: [80], check: payload}}]}}")]);
    let daemon = lab.daemon();
    let mut client = Client::of(lab, "bot");
    // In pieces, each of which ends within the lab's patience.
    (0..100).for_each(|_| _ = client.run(&Work::Request.times(requests / 100).to(Target::http(ORIGIN))));
    client.finish();
    daemon.stop().assert_success();
    let commands = "egress audit verify && egress audit query --json && egress audit report";
    // Python takes the shell's place, and so has its children's totals.
    let usage = "import resource as r; u = r.getrusage(r.RUSAGE_CHILDREN); \
        print('user', u.ru_utime, 'system', u.ru_stime, 'peak', u.ru_maxrss)";
    let output = lab.sh(&format!("({commands}) >/dev/null && exec python3 -c \"{usage}\"")).output();
    let [user, system, peak] =
        ["user ", "system ", "peak "].map(|label| number_after(&output.assert_success().stdout, label));
    (user + system, peak)
}

/// What five uploads add to the daemon's costs.
fn payload(lab: &Lab, bytes: usize) -> Cost {
    load::policy(lab, &[&format!("bot: {{allow: [{ORIGIN}], scan: {{max_payload: 64MB}}}}")]);
    let daemon = lab.daemon();
    let mut client = Client::of(lab, "bot");
    client.run(&Work::Upload(1000).times(1));
    let (before, _) = so_far(Process::of(&daemon));
    client.run(&Work::Upload(bytes).times(5));
    let (after, peak) = so_far(Process::of(&daemon));
    client.finish();
    daemon.stop().assert_success();
    (after - before, peak)
}

fn so_far(process: Process) -> Cost {
    let time =
        clock_getcpuclockid(Pid::from_raw(process.0)).and_then(|clock| clock.now()).expect("it is alive");
    (Duration::from(time).as_secs_f64(), process.status("VmHWM:"))
}
