//! The kernel's own account of the time that the `egress` program takes for a packet.
//!
//! The statistics read the clock twice a run, and part of that is in each figure. `ingress` returns at
//! once on an established flow, so it shows about what an empty program would.

use std::fmt::Write;
use std::net::Ipv4Addr;

use aya::programs::loaded_programs;
use aya::sys::{Stats, enable_stats};
use egress_tests::load::{self, Client, ORIGIN_IP, Options, Process, Target, Work, interleave, median};

use crate::table::{Bound::AtMost, Row};

/// How far apart two figures may be and still count as flat.
const FLAT: f64 = 1.1;

pub(crate) fn run(options: &Options) -> Vec<Row> {
    let lab = load::lab();
    let _origin = load::origin(&lab);
    load::policy(&lab, &[&agent("few", 10), &agent("many", 100_000)]);
    let daemon = lab.daemon();
    let mut clients = ["few", "many"].map(|agent| Client::of(&lab, agent));
    let ours = Process::helper_of(&daemon).bpf_ids("prog_id:");
    let totals = |name| {
        let mut programs = loaded_programs().flatten().filter(|program| ours.contains(&program.id()));
        let program =
            programs.find(|program| program.name_as_str() == Some(name)).expect("the daemon has it");
        (program.run_time().as_nanos() as f64, program.run_count() as f64)
    };

    // The kernel counts for as long as this descriptor is open.
    let _counting = enable_stats(Stats::RunTime).expect("turn the statistics on");
    let works = [("kept-alive requests", Work::Request), ("new connections", Work::Connect)];
    let rows = works.map(|(name, work)| {
        let (order, mut empty) =
            (work.lasting(options.pick(250, 20)).to(Target::http(ORIGIN_IP)), Vec::new());
        let [few, many] = interleave(options.pick(11, 1), |contender| {
            let before = ["egress", "ingress"].map(totals);
            clients[contender].run(&order);
            let after = ["egress", "ingress"].map(totals);
            let [egress, ingress] = [0, 1].map(|n| (after[n].0 - before[n].0) / (after[n].1 - before[n].1));
            empty.push(ingress);
            egress
        });
        Row::new(format!("a packet of {name}, with 100,000 addresses"), many, "ns")
            .against("10 addresses", few, AtMost(FLAT))
            .beside("an almost empty program", median(empty))
    });
    rows.into()
}

/// No two of the addresses are neighbours, so they cannot be merged. Only the origin's gets packets.
fn agent(name: &str, addresses: u32) -> String {
    let mut agent = format!("{name}:\n    network: host\n    allow:\n    - {ORIGIN_IP}:80");
    for n in 1..addresses {
        let _ = write!(agent, "\n    - {}:80", Ipv4Addr::from_bits(0x0a00_0000 + 2 * n));
    }
    agent
}
