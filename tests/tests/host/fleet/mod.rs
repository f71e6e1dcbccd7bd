//! Several daemons, each on a machine of its own, and a real Valkey that they reach over TLS with a password.

mod budgets;
mod checkpoints;
mod commands;
mod pool;
mod setup;

use std::os::unix::net::UnixStream;
use std::time::{Duration, UNIX_EPOCH};

use egress_tests::fleet::{PASSWORD_FILE, STORE_ADDRESS, STORE_CA_FILE, STORE_NAME, Valkey};
use egress_tests::{ALICE, Audit, Cmd, Lab, Net, POLICY_FILE, Probe, Record, Running, patience, wait_until};
use nix::sys::signal::Signal;

const KEY_FILE: &str = "/etc/egress/secrets/fleet.key";

struct Host {
    name: &'static str,
    machine: Net,
    state_dir: String,
    daemon: Option<Running>,
}

/// A lab with a store, and a policy in which the agent `bot` has these settings.
fn fleet(settings: &str) -> (Lab, Valkey) {
    stay_clear_of_midnight();
    let lab = Lab::builder().share_cached("valkey").build();
    let valkey = Valkey::start(&lab);
    lab.write_secret(KEY_FILE);
    let policy = std::fs::read_to_string(lab.policy(settings)).unwrap();
    let fleet = format!(
        "fleet: {{url: 'rediss://{STORE_NAME}', password_file: {PASSWORD_FILE}, ca: {STORE_CA_FILE}, name: prod, key_file: {KEY_FILE}}}\n"
    );
    lab.write(POLICY_FILE, policy + &fleet);
    (lab, valkey)
}

/// Midnight UTC gives a fresh budget, so a test that could run into it begins after it.
fn stay_clear_of_midnight() {
    const DAY: u64 = 86_400;
    let left = Duration::from_secs(DAY - UNIX_EPOCH.elapsed().unwrap().as_secs() % DAY);
    if left < 2 * patience() {
        std::thread::sleep(left);
    }
}

/// Starts a daemon on a new machine for each name.
fn hosts<const N: usize>(lab: &Lab, names: [&'static str; N]) -> [Host; N] {
    let mut numbers = 1..;
    names.map(|name| {
        let machine = lab.machine(numbers.next().unwrap());
        let mut host = Host { name, machine, state_dir: format!("/var/lib/{name}"), daemon: None };
        host.start();
        host
    })
}

fn edit_policy(lab: &Lab, old: &str, new: &str) {
    let policy = std::fs::read_to_string(POLICY_FILE).unwrap();
    assert!(policy.contains(old), "{policy}");
    lab.write(POLICY_FILE, policy.replace(old, new));
}

impl Host {
    fn start(&mut self) {
        let script = format!(
            "echo {} >/proc/sys/kernel/hostname && exec egress-agent --policy {POLICY_FILE}",
            self.name
        );
        self.daemon = Some(self.command("unshare").args(["--uts", "sh", "-c", &script]).spawn());
        wait_until("the daemon listens", || {
            UnixStream::connect(format!("{}/control.sock", self.state_dir)).is_ok()
        });
    }

    fn end(&mut self, signal: Signal) {
        let daemon = self.daemon.take().unwrap();
        daemon.signal(signal);
        daemon.finish();
    }

    fn command(&self, program: &str) -> Cmd {
        self.machine.command(program).env("EGRESS_STATE_DIR", &self.state_dir)
    }

    fn egress(&self, arguments: &str) -> Cmd {
        self.command("egress").args(arguments.split_whitespace())
    }

    /// Runs `egress`, which must succeed, and returns what it has printed.
    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        self.egress(arguments).output().assert_success().stdout.clone()
    }

    fn probe(&self) -> Probe {
        Probe::start(self.command("egress-run").args(["--agent", "bot", "--", "python3"]).user(ALICE))
    }

    fn audit(&self) -> Audit {
        Audit::of(&self.state_dir)
    }

    /// Of `bot`.
    fn status(&self) -> Record {
        self.egress("status --agent bot --json").output().assert_success().json_lines().remove(0)
    }

    #[track_caller]
    fn wait_until_it_is(&self, state: &str) {
        wait_until(&format!("bot is {state} on {}", self.name), || self.status()["state"] == state);
    }

    /// Its packets to the store vanish, with no error.
    fn cut_off(&self) {
        self.machine.ip(&format!(
            "neighbour replace 10.99.0.1 lladdr 02:00:00:00:00:99 dev eth0\nroute add {STORE_ADDRESS} via 10.99.0.1 dev eth0 onlink"
        ));
    }

    fn reconnect(&self) {
        self.machine.ip(&format!("route del {STORE_ADDRESS}"));
    }
}
