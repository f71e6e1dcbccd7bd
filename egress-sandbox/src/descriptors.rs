//! What the command may inherit. A socket belongs to the cgroup that made it, and a directory to the
//! mount namespace that opened it, so either would lead past the wall.

use std::os::fd::RawFd;

use anyhow::{Context, Result, bail};
use nix::sys::stat::{SFlag, fstat};
use socket2::{Domain, SockRef, Type};

use crate::sys;

pub(crate) fn check(kept: &[RawFd]) -> Result<()> {
    for &number in [0, 1, 2].iter().chain(kept) {
        let name = match number {
            0 => "standard input".to_owned(),
            1 => "standard output".to_owned(),
            2 => "standard error".to_owned(),
            _ => format!("descriptor {number}"),
        };
        let descriptor = sys::inherited(number).with_context(|| format!("--keep-fd: {name} is not open"))?;
        let kind = SFlag::from_bits_truncate(fstat(descriptor)?.st_mode) & SFlag::S_IFMT;
        if kind == SFlag::S_IFDIR {
            bail!("{name} is a directory, through which the command could see what the sandbox hides");
        }
        if kind == SFlag::S_IFSOCK {
            let socket = SockRef::from(&descriptor);
            if socket.domain()? != Domain::UNIX {
                bail!("{name} is a network socket, which the wall cannot see; use a pipe");
            }
            if socket.r#type()? == Type::DGRAM || socket.peer_addr().is_err() && !socket.is_listener()? {
                bail!(
                    "{name} is a Unix socket that could be pointed at any other; use a pipe or a connected stream"
                );
            }
        }
    }
    Ok(())
}

/// Stops holding descriptors that are the command's now, without freeing their numbers.
pub(crate) fn let_go(descriptors: &[RawFd]) {
    if let Ok(nothing) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        descriptors.iter().for_each(|descriptor| sys::replace(*descriptor, &nothing));
    }
}
