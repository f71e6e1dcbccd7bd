//! Builds a lab's two machines and takes them down again.

pub(crate) mod cgroup;
mod files;
pub(crate) mod net;
pub(crate) mod tap;
pub(crate) mod users;
mod visit;

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use tempfile::TempDir;

use crate::wait::poll;
use crate::{Audit, Ca, Dns, Net, Packet, Site};
use cgroup::Cgroup;
use tap::Tap;
use visit::Visit;

/// Where the product's binaries are on the lab's host; first on `PATH`.
pub const BIN_DIR: &str = "/srv/bin";
/// The host's trust store, which holds the lab's CA alone.
pub const CA_FILE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The product's default policy file.
pub const POLICY_FILE: &str = "/etc/egress/policy.yaml";
/// The product's default state directory.
pub const STATE_DIR: &str = "/var/lib/egress";
pub const HOST_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const HOST_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
/// The address of [`Lab::dns`], which the host's `/etc/resolv.conf` names.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 53);

/// A host with the product installed, and an internet for it to reach. A thread has one at a time.
pub struct Lab {
    pub host: Net,
    /// Answers at every address of 198.51.100.0/24, 203.0.113.0/24, 2001:db8:1::/48, and of the private
    /// 10.20.0.0/16. [`Lab::site`] takes its addresses from 198.51.100.100 upward.
    pub internet: Net,
    pub dns: Dns,
    pub ca: Arc<Ca>,
    pub(crate) sites: AtomicU8,
    tap: Option<Tap>,
    // Dropped in this order: the cgroup can be removed only from the real machine's mounts.
    _visit: Visit,
    cgroup: cgroup::Owner,
    _disk: Option<TempDir>,
}

/// What can differ between labs.
#[derive(Default)]
pub struct LabBuilder {
    without_ipv6_route: bool,
    without_tap: bool,
    on_disk: bool,
    shared: Vec<(PathBuf, PathBuf)>,
}

impl Lab {
    #[expect(clippy::new_without_default, reason = "it moves the calling thread")]
    pub fn new() -> Self {
        Self::builder().build()
    }

    pub fn builder() -> LabBuilder {
        LabBuilder::default()
    }

    /// Writes a world-readable file on the host, with its folders, and returns the path.
    /// It is executable if it starts with `#!`.
    pub fn write<'a>(&self, path: &'a str, content: impl AsRef<[u8]>) -> &'a str {
        files::write(path, content.as_ref());
        if content.as_ref().starts_with(b"#!") {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).expect("chmod a script");
        }
        path
    }

    /// Writes [`POLICY_FILE`] with one agent, `bot`, which alice may start. `settings` are its further
    /// keys, a line each and not indented, such as `allow: [docs.example]`.
    pub fn policy(&self, settings: &str) -> &'static str {
        let settings: String = settings.lines().map(|line| format!("    {line}\n")).collect();
        self.write(POLICY_FILE, format!("version: 1\nagents:\n  bot:\n    users: [alice]\n{settings}"))
    }

    /// The log in [`STATE_DIR`].
    pub fn audit(&self) -> Audit {
        Audit::of(STATE_DIR)
    }

    /// Every IP packet that has reached the internet from the host, neighbour discovery aside.
    pub fn packets(&self) -> Vec<Packet> {
        self.tap.as_ref().expect("this lab was built without a tap").packets()
    }

    /// Fails if a single packet has arrived for `site`, or its name was looked up.
    #[track_caller]
    pub fn assert_unreached(&self, site: &Site) {
        self.assert_no_packet(|packet| site.has(packet.to));
        self.dns.assert_never_asked(&site.name);
    }

    /// Fails if a packet has arrived that `forbidden` picks.
    #[track_caller]
    pub fn assert_no_packet(&self, forbidden: impl Fn(&Packet) -> bool) {
        let leaked: Vec<_> = self.packets().into_iter().filter(forbidden).take(10).collect();
        assert!(leaked.is_empty(), "packets reached the internet: {leaked:?}");
    }

    /// The id and name of each live process that the lab started, or that one of those did.
    pub fn processes(&self) -> Vec<(i32, String)> {
        self.cgroup.0.processes()
    }

    /// The cgroups that programs have made on the host.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        cgroup::made_by_programs()
    }

    /// Waits until every process has ended and every cgroup that one made is gone.
    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        let clean = poll(|| (self.processes().is_empty() && self.cgroups().is_empty()).then_some(()));
        assert!(clean.is_some(), "left behind: {:?} and {:?}", self.processes(), self.cgroups());
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(log) = fs::read_to_string(Path::new(STATE_DIR).join("daemon.log"))
        {
            eprintln!("--- daemon.log\n{log}");
        }
        self.cgroup.0.kill();
        self.host.stop_servers();
        self.internet.stop_servers();
    }
}

impl LabBuilder {
    /// Leaves the host with IPv4 alone beyond its loopback.
    pub fn without_ipv6_route(mut self) -> Self {
        self.without_ipv6_route = true;
        self
    }

    /// Keeps no packets, for benchmarks and bulk transfers.
    pub fn without_tap(mut self) -> Self {
        self.without_tap = true;
        self
    }

    /// Keeps `/var/lib`, and so the state directory, in the real machine's `/var/tmp` and not in memory.
    pub fn on_disk(mut self) -> Self {
        self.on_disk = true;
        self
    }

    /// Shows a folder of the real machine, read-only, at `inside`, such as `/srv/venv`.
    pub fn share(mut self, real: impl Into<PathBuf>, inside: impl Into<PathBuf>) -> Self {
        self.shared.push((real.into(), inside.into()));
        self
    }

    /// Shows a folder that `scripts/install` keeps in its cache, at `/srv/NAME`.
    pub fn share_cached(self, name: &str) -> Self {
        let home = || std::env::home_dir().expect("there is a home").join(".cache");
        let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
        self.share(cache.join("egress").join(name), Path::new("/srv").join(name))
    }

    /// Shows the real machine's Rust toolchain at `/srv/rust`.
    pub fn share_rust(self) -> Self {
        let printed =
            std::process::Command::new("rustc").args(["--print", "sysroot"]).output().expect("run rustc");
        self.share(String::from_utf8_lossy(&printed.stdout).trim(), "/srv/rust")
    }

    pub fn build(mut self) -> Lab {
        assert!(nix::unistd::geteuid().is_root(), "the lab makes namespaces, so it must run as root");
        self.shared.push((product_folder(), BIN_DIR.into()));
        let ca = Arc::new(Ca::new());
        let cgroup = cgroup::Owner(Arc::new(Cgroup::new()));

        let disk =
            self.on_disk.then(|| TempDir::with_prefix_in("egress-lab.", "/var/tmp").expect("make a folder"));

        let visit = Visit::begin();
        files::furnish(cgroup.0.path(), &self.shared, disk.as_ref().map(TempDir::path), &ca);
        let (host, internet) = net::pair(&cgroup.0, &ca, !self.without_ipv6_route);
        let tap = (!self.without_tap).then(|| internet.enter(Tap::open));
        let dns = internet.dns(RESOLVER);
        Lab { host, internet, dns, ca, sites: AtomicU8::new(0), tap, _visit: visit, cgroup, _disk: disk }
    }
}

/// `EGRESS_BIN_DIR`, or the profile folder of the target that this program was built in.
fn product_folder() -> PathBuf {
    std::env::var_os("EGRESS_BIN_DIR").map(PathBuf::from).unwrap_or_else(|| {
        let program = std::env::current_exe().expect("find this program");
        let mut folders = program.ancestors().skip(1);
        folders.find(|folder| !folder.ends_with("deps")).expect("a program is in a folder").to_owned()
    })
}
