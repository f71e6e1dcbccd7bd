//! The limits on memory and CPU that a cgroup has from itself and the cgroups above it.

use std::fs;
use std::path::Path;

/// The files that runtimes size themselves by, in version 2 and then version 1 of cgroups.
const FILES: [&str; 7] = [
    "memory.max",
    "memory.high",
    "memory.swap.max",
    "cpu.max",
    "memory.limit_in_bytes",
    "memory.memsw.limit_in_bytes",
    CPU_QUOTA,
];
const CPU_QUOTA: &str = "cpu.cfs_quota_us";
const CPU_PERIOD: &str = "cpu.cfs_period_us";
/// Version 1 writes no limit on memory as a number above this.
const UNLIMITED: f64 = (1_u64 << 62) as f64;

/// Each file's name and text, from the cgroup where it is tightest. Empty if nothing is limited.
pub fn tightest(cgroup: &Path) -> Vec<(&'static str, String)> {
    let (mut files, mut is_limited) = (Vec::new(), false);
    for name in FILES {
        let read = |folder: &Path| {
            let text = fs::read_to_string(folder.join(name)).ok()?;
            let period =
                if name == CPU_QUOTA { fs::read_to_string(folder.join(CPU_PERIOD)).ok() } else { None };
            Some((amount(&format!("{text} {}", period.as_deref().unwrap_or_default())), text, period))
        };
        let folders = cgroup.ancestors().take_while(|folder| folder.join("cgroup.procs").exists());
        if let Some((amount, text, period)) = folders.filter_map(read).min_by(|a, b| a.0.total_cmp(&b.0)) {
            is_limited |= amount < UNLIMITED;
            files.push((name, text));
            files.extend(period.map(|period| (CPU_PERIOD, period)));
        }
    }
    if is_limited { files } else { Vec::new() }
}

/// A number of bytes, or a quota and its period as a number of CPUs.
fn amount(text: &str) -> f64 {
    let mut numbers =
        text.split_whitespace().map(|word| word.parse::<u64>().map_or(f64::INFINITY, |n| n as f64));
    numbers.next().unwrap_or(f64::INFINITY) / numbers.next().unwrap_or(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(files: &[(&str, &str)]) -> Vec<String> {
        let top = tempfile::tempdir().unwrap();
        let own = top.path().join("slice/unit/sandbox");
        fs::create_dir_all(&own).unwrap();
        own.ancestors().take(4).for_each(|folder| fs::write(folder.join("cgroup.procs"), "").unwrap());
        files.iter().for_each(|(path, text)| fs::write(top.path().join(path), text).unwrap());
        tightest(&own).into_iter().map(|(name, text)| format!("{name}={text}")).collect()
    }

    #[test]
    fn each_limit_comes_from_the_cgroup_where_it_is_tightest() {
        let files = [
            ("slice/memory.max", "1000"),
            ("slice/unit/memory.max", "2000"),
            ("slice/unit/memory.high", "max"),
            ("slice/cpu.max", "20000 10000"),
            ("slice/unit/cpu.max", "50000 100000"),
        ];
        assert_eq!(of(&files), ["memory.max=1000", "memory.high=max", "cpu.max=50000 100000"]);
        let files = [
            ("slice/cpu.cfs_quota_us", "5000"),
            ("slice/cpu.cfs_period_us", "10000"),
            ("slice/unit/cpu.cfs_quota_us", "-1"),
            ("slice/unit/cpu.cfs_period_us", "100000"),
        ];
        assert_eq!(of(&files), ["cpu.cfs_quota_us=5000", "cpu.cfs_period_us=10000"]);
    }

    #[test]
    fn without_a_limit_there_is_nothing_to_show() {
        let files = [
            ("slice/memory.max", "max"),
            ("slice/cpu.max", "max 100000"),
            ("slice/memory.limit_in_bytes", "9223372036854771712"),
        ];
        assert_eq!(of(&files), [""; 0]);
    }
}
