//! What `bench` and `stress` share: a lab with the peers in it, a fast web server, a client that takes
//! orders, and a view of what the daemon holds.

mod client;
mod options;
mod origin;
mod process;

use std::path::PathBuf;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use client::{Client, Flood, LOAD, Order, Outcome, Target, Work};
pub use options::Options;
pub use origin::{BULK_BYTES, IDENTITY_FILE, ORIGIN, ORIGIN_IP, origin};
pub use process::Process;

use crate::{Cmd, Lab, LabBuilder, POLICY_FILE, Running, wait_until};

/// Where `scripts/install bench` has unpacked the peers, as the lab shows it.
pub const PEERS: &str = "/srv/peers";
/// Where the peers' libraries are.
const PEER_LIBRARIES: &str = "/srv/peers/usr/lib/x86_64-linux-gnu";
/// A line of a policy that turns on every kind of data class.
pub const DATA_CLASSES: &str = r"data_classes: {email: {kind: email}, phone: {kind: phone}, card: {kind: card}, iban: {kind: iban}, ticket: {regex: 'TCK-\d{6}'}}";

pub fn raise_descriptor_limit() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the limit on descriptors");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("raise the soft limit on descriptors");
}

/// A lab with the peers and [`LOAD`], whose state directory is on disk.
pub fn lab() -> Lab {
    lab_with(|lab| lab)
}

pub fn lab_with(change: impl FnOnce(LabBuilder) -> LabBuilder) -> Lab {
    raise_descriptor_limit();
    let lab = change(Lab::builder())
        .without_tap()
        .on_disk()
        .share_cached("peers")
        .share(own_folder(), "/srv/load")
        .build();
    // Or else ports in TIME_WAIT, left by one round, would slow the next.
    for net in [&lab.host, &lab.internet] {
        net.enter(|| std::fs::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0"))
            .expect("set the lab's TCP");
    }
    lab
}

/// The folder of the running program, where cargo has put the others.
pub fn own_folder() -> PathBuf {
    std::env::current_exe().expect("find this program").with_file_name("")
}

/// Writes [`POLICY_FILE`]. Each of `agents` is a line such as `bot: {allow: [docs.example]}`.
pub fn policy(lab: &Lab, agents: &[&str]) {
    lab.write(POLICY_FILE, format!("version: 1\n{DATA_CLASSES}\nagents:\n  {}\n", agents.join("\n  ")));
}

/// A bash script that runs `line` with the peers on its path.
pub fn with_peers(line: &str) -> String {
    format!("LD_LIBRARY_PATH={PEER_LIBRARIES} PATH={PEERS}/usr/bin:{PEERS}/usr/sbin:$PATH exec {line}")
}

/// Starts a server, and waits until `is_up`.
pub fn serve(command: Cmd, mut is_up: impl FnMut() -> bool) -> Running {
    let mut server = command.spawn();
    wait_until("a server listens", || if server.is_running() { is_up() } else { server.fail("has ended") });
    server
}

/// The number that follows `label` in a program's output.
#[track_caller]
pub fn number_after(text: &str, label: &str) -> f64 {
    let number = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no number follows {label:?} in:\n{text}"))
}

pub fn median(values: Vec<f64>) -> f64 {
    percentile(values, 50)
}

/// Not a number, if there are no values.
pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

/// The median for each of `N` contenders. They take turns, and each round starts with the next of them.
pub fn interleave<const N: usize>(rounds: usize, mut measure: impl FnMut(usize) -> f64) -> [f64; N] {
    let mut figures = [const { Vec::new() }; N];
    for round in 0..rounds {
        for contender in (0..N).map(|turn| (round + turn) % N) {
            figures[contender].push(measure(contender));
        }
    }
    figures.map(median)
}
