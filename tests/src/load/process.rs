//! What a process holds, as `/proc` has it.

use std::collections::BTreeSet;
use std::fs;

use super::number_after;
use crate::Daemon;

#[derive(Clone, Copy)]
pub struct Process(pub i32);

impl Process {
    pub fn of(daemon: &Daemon) -> Self {
        Self(daemon.child_pid())
    }

    pub fn helper_of(daemon: &Daemon) -> Self {
        Self(daemon.process().pid())
    }

    /// Resident memory, in MB.
    pub fn memory(self) -> f64 {
        self.status("VmRSS:") * 1024.0 / 1e6
    }

    /// Of the helper and the daemon together, in MB. What the two share counts once.
    pub fn memory_of_both(daemon: &Daemon) -> f64 {
        let (helper, child) = (Self::helper_of(daemon), Self::of(daemon));
        child.memory() + helper.status("RssAnon:") * 1024.0 / 1e6
    }

    /// A number from its `status` file.
    pub fn status(self, label: &str) -> f64 {
        number_after(&fs::read_to_string(format!("/proc/{}/status", self.0)).expect("it is alive"), label)
    }

    /// What the kernel says of each of its descriptors.
    pub fn descriptors(self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fdinfo", self.0)).expect("it is alive").flatten();
        entries.flat_map(|entry| fs::read_to_string(entry.path())).collect()
    }

    /// The ids of its BPF objects of one kind: `prog_id:` or `map_id:`.
    pub fn bpf_ids(self, label: &str) -> BTreeSet<u32> {
        let descriptors = self.descriptors();
        descriptors
            .iter()
            .filter(|info| info.contains(label))
            .map(|info| number_after(info, label) as u32)
            .collect()
    }
}
