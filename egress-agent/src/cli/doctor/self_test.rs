//! Proves the wall at the far end. In a network that leads nowhere, two servers note what reaches them from a
//! probe: unconfined, and then in a sandbox of each kind that allows only the first.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use egress_audit::{Filter, PublicKey, Verifier};
use egress_policy::Outcome;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::Uid;

use super::{Finding, sibling};

/// From a range that is reserved for documentation.
const ALLOWED: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
const DENIED: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);
const PORT: u16 = 7;
const REPLY_PATIENCE: Duration = Duration::from_secs(10);
const RUN_PATIENCE: Duration = Duration::from_secs(120);

/// Each server's address, and `tcp` or `udp`.
type Arrivals = BTreeSet<(Ipv4Addr, &'static str)>;

pub(super) fn run() -> Finding {
    if !Uid::effective().is_root() {
        return Finding::needs_root("only root can load the kernel programs");
    }
    // Only this thread, and what it starts, leaves the machine's network.
    match std::thread::spawn(prove).join().unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
        Ok(()) => Finding::ok(
            "in both kinds of network, allowed TCP and UDP arrived, denied ones did not, and the log shows it",
        ),
        Err(error) => Finding::fail(
            format!("{error:#}"),
            "mend the failures above first; the kernel needs CONFIG_CGROUP_BPF and namespaces, and a container \
             needs --privileged; `sudo egress-run --allow example.com -- true` prints the whole error",
        ),
    }
}

/// Tries each address and ignores the outcome, which the servers know better.
pub(super) fn probe(addresses: &[SocketAddr]) {
    for address in addresses {
        let _ = TcpStream::connect_timeout(address, REPLY_PATIENCE).and_then(|mut stream| {
            stream.set_read_timeout(Some(REPLY_PATIENCE))?;
            stream.read(&mut [0])
        });
        let _ = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).and_then(|socket| {
            socket.set_read_timeout(Some(REPLY_PATIENCE))?;
            socket.send_to(b"?", address)?;
            socket.recv(&mut [0])
        });
    }
}

fn prove() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).context("making a network namespace")?;
    egress_sandbox::set_up_loopback()?;
    let servers = [Server::at(ALLOWED)?, Server::at(DENIED)?];
    let state =
        tempfile::Builder::new().prefix("egress-doctor-").tempdir().context("making a state directory")?;
    let doctor = std::env::current_exe()?;

    let unconfined = watch(&mut Command::new(&doctor), &servers)?;
    ensure!(unconfined.len() == 4, "even with no sandbox, only {unconfined:?} arrived");
    for network in ["isolated", "host"] {
        let mut wrapper = Command::new(sibling("egress-run"));
        wrapper.args(["--quiet", "--agent", "doctor", "--network", network, "--allow"]);
        wrapper
            .arg(format!("{ALLOWED}:{PORT}/both"))
            .arg("--state-dir")
            .arg(state.path())
            .arg("--")
            .arg(&doctor);
        let arrived = watch(&mut wrapper, &servers).with_context(|| format!("with `network: {network}`"))?;
        for arrival @ (address, protocol) in &unconfined {
            match (*address == ALLOWED, arrived.contains(arrival)) {
                (true, false) => bail!("with `network: {network}`, allowed {protocol} did not arrive"),
                (false, true) => {
                    bail!("with `network: {network}`, DENIED {protocol} ARRIVED; run no agent here")
                }
                _ => {}
            }
        }
    }
    check_log(state.path())
}

/// Has `command` run the probe, and serves until it ends.
fn watch(command: &mut Command, servers: &[Server]) -> Result<Arrivals> {
    command.arg("doctor").args([ALLOWED, DENIED].map(|address| format!("--probe-address={address}:{PORT}")));
    // The user behind sudo may not be able to read this program or the working directory.
    command.env_remove("SUDO_UID").current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child =
        command.spawn().with_context(|| format!("starting {}", command.get_program().display()))?;
    let (mut arrivals, deadline) = (Arrivals::new(), Instant::now() + RUN_PATIENCE);
    loop {
        let status = child.try_wait()?;
        servers.iter().for_each(|server| server.answer(&mut arrivals));
        match status {
            Some(status) if status.success() => return Ok(arrivals),
            Some(status) => {
                let said = child.stderr.take().map(io::read_to_string).transpose()?.unwrap_or_default();
                // The kernel's reasons for refusing a program run to thousands of lines.
                bail!("{} ({status})", said.lines().next().unwrap_or("the probe failed"));
            }
            None if Instant::now() > deadline => {
                child.kill().and_then(|()| child.wait())?;
                bail!("the probe did not end in {RUN_PATIENCE:?}");
            }
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

fn check_log(state_dir: &Path) -> Result<()> {
    let (key, checkpoints) = (PublicKey::beside_log(state_dir)?, Vec::new());
    let verdict = Verifier { key, checkpoints, patience: REPLY_PATIENCE }.verify(state_dir, &mut |_| ())?;
    ensure!(verdict.is_ok(), "its log does not verify: {verdict}");
    for (decision, address) in [(Outcome::Allow, ALLOWED), (Outcome::Deny, DENIED)] {
        let host = Some(address.to_string().parse()?);
        let filter = Filter { decision: Some(decision), host, ..Filter::default() };
        let rows = egress_audit::query(state_dir, &filter)?.flatten();
        let sandboxes: BTreeSet<_> = rows.filter_map(|row| Some(row.record.decision?.session)).collect();
        ensure!(sandboxes.len() == 2, "its log lacks a record for {address}");
    }
    Ok(())
}

struct Server {
    address: Ipv4Addr,
    tcp: TcpListener,
    udp: UdpSocket,
}

impl Server {
    fn at(address: Ipv4Addr) -> Result<Self> {
        let listen = || -> io::Result<_> {
            let (tcp, udp) = (TcpListener::bind((address, PORT))?, UdpSocket::bind((address, PORT))?);
            tcp.set_nonblocking(true).and(udp.set_nonblocking(true))?;
            Ok(Self { address, tcp, udp })
        };
        listen().with_context(|| format!("listening at {address}"))
    }

    /// Hangs up on each connection and answers each datagram, which lets the probe go on.
    fn answer(&self, arrivals: &mut Arrivals) {
        while self.tcp.accept().is_ok() {
            arrivals.insert((self.address, "tcp"));
        }
        while let Ok((_, sender)) = self.udp.recv_from(&mut [0]) {
            arrivals.insert((self.address, "udp"));
            let _ = self.udp.send_to(b"!", sender);
        }
    }
}
