//! Whether the machine has what every sandbox needs.

use egress_system::cgroup::Cgroup;

use super::{Finding, sibling, sysctl};

const OLDEST_KERNEL: (u32, u32) = (6, 1);

pub(super) fn kernel() -> Finding {
    judge_release(&sysctl("kernel.osrelease").unwrap_or_default())
}

pub(super) fn cgroups() -> Finding {
    match Cgroup::root().and_then(|_| Cgroup::of(std::process::id())) {
        Ok(own) => Finding::ok(format!("cgroup2 is mounted, and a sandbox started here goes below {own}")),
        Err(error) => Finding::fail(
            format!("{error:#}"),
            "boot with systemd.unified_cgroup_hierarchy=1; give a container a writable /sys/fs/cgroup",
        ),
    }
}

pub(super) fn programs() -> Finding {
    let paths = ["egress-run", "egress-agent"].map(sibling);
    match paths.iter().find(|path| !path.is_file()) {
        None => Finding::ok(format!("{} and {}", paths[0].display(), paths[1].display())),
        Some(path) => Finding::fail(
            format!("{} is missing", path.display()),
            "install egress, egress-run and egress-agent in one folder",
        ),
    }
}

/// A vendor's old kernel may have all that is needed, so only the self-test can fail it.
fn judge_release(release: &str) -> Finding {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST_KERNEL {
        return Finding::ok(format!("Linux {release}"));
    }
    let (major, minor) = OLDEST_KERNEL;
    Finding::warn(
        format!("Linux {release} is older than any that egress is tested on"),
        format!("use Linux {major}.{minor} or later"),
    )
}

#[cfg(test)]
mod tests {
    use super::super::Status;
    use super::*;

    #[test]
    fn releases_compare_as_numbers() {
        for release in ["6.1.0-37-amd64", "6.12.9", "7.0-rc1", "10.0"] {
            assert!(judge_release(release).status == Status::Ok, "{release}");
        }
        for release in ["6.0.19", "5.15.167.4-microsoft-standard-WSL2", ""] {
            assert!(judge_release(release).status == Status::Warn, "{release}");
        }
    }
}
