//! The daemon's resident memory: idle, and with many sandboxes whose connections have each carried a
//! request and stay open.

use egress_tests::load::{self, Client, ORIGIN, Options, Process, Work};
use nix::sys::resource::{Resource, getrlimit};

use crate::table::{Bound::AtMost, Row};

const CONNECTIONS_EACH: usize = 40;
const GOAL_MB: f64 = 250.0;
/// More than the daemon needs for a sandbox, apart from two for each connection.
const DESCRIPTORS_EACH: usize = 16;

pub(crate) fn run(options: &Options) -> Vec<Row> {
    let lab = load::lab();
    let _origin = load::origin(&lab);
    let agents =
        ["name", "payload"].map(|check| format!("{check}: {{allow: [{{host: {ORIGIN}, check: {check}}}]}}"));
    load::policy(&lab, &[&agents[0], &agents[1]]);

    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the limit on descriptors");
    let wanted = options.pick(250, 3);
    let each = CONNECTIONS_EACH.min((limit as usize / wanted).saturating_sub(DESCRIPTORS_EACH) / 2);
    let mut rows = Vec::new();
    for check in ["name", "payload"] {
        let daemon = lab.daemon();
        if rows.is_empty() {
            // It takes connections before it has quite finished starting.
            lab.egress("status").output().assert_success();
            rows.push(Row::new("idle", Process::memory_of_both(&daemon), "MB").goal(AtMost(25.0)));
        }
        let mut clients: Vec<_> = (0..wanted).map(|_| Client::of(&lab, check)).collect();
        clients.iter_mut().for_each(|client| _ = client.run(&Work::Hold.times(each)));
        let mut work = format!("{wanted} sandboxes, {} connections, `check: {check}`", wanted * each);
        if each < CONNECTIONS_EACH {
            work += &format!(" (`ulimit -Hn` of {limit} allows no more; the goal is cut to match)");
        }
        let goal = GOAL_MB * each as f64 / CONNECTIONS_EACH as f64;
        rows.push(Row::new(work, Process::memory_of_both(&daemon), "MB").goal(AtMost(goal)));
        clients.into_iter().for_each(Client::finish);
        daemon.stop().assert_success();
    }
    rows
}
