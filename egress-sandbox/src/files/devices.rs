//! The sandbox's `/dev`: the devices that hold no data, terminals of its own, and the caller's terminal.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use egress_system::held::Held;
use egress_system::mount::{attach, copy_alone, create};
use nix::mount::{MsFlags, mount};

const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("ptmx", "pts/ptmx"),
    ("stderr", "/proc/self/fd/2"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
];

/// Fills an empty `/dev` from the machine's.
pub(super) fn fill(real: &Held) -> Result<()> {
    let folder = Path::new("/dev");
    let terminal = [io::stdin().is_terminal(), io::stdout().is_terminal(), io::stderr().is_terminal()]
        .iter()
        .position(|is_one| *is_one);
    let terminal = terminal.and_then(|number| fs::read_link(format!("/proc/self/fd/{number}")).ok());
    // Its own name is in the machine's /dev/pts, which also has the user's other terminals.
    let console =
        terminal.as_ref().and_then(|path| path.strip_prefix(folder).ok()).map(|path| ("console", path));
    for (name, source) in DEVICES.iter().map(|name| (*name, Path::new(name))).chain(console) {
        if let Ok(device) = real.below(source) {
            attach(copy_alone(device)?, File::create(folder.join(name))?)?;
        }
    }
    LINKS.iter().try_for_each(|(name, target)| symlink(target, folder.join(name)))?;
    // For a `unix:` rule by that name.
    if let Ok(target) = fs::read_link(real.path().join("log")) {
        symlink(target, folder.join("log"))?;
    }
    ["pts", "shm"].iter().try_for_each(|name| fs::create_dir(folder.join(name)))?;
    let options = "newinstance,ptmxmode=0666,mode=620";
    mount(
        Some("devpts"),
        "/dev/pts",
        Some("devpts"),
        MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC,
        Some(options),
    )?;
    Ok(attach(create("tmpfs", &[("mode", "1777")])?, Held::open("/dev/shm")?)?)
}
