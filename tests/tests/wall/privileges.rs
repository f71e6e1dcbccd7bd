//! The daemon has no privilege, and sees none of the host's files.

use std::collections::BTreeSet;
use std::fs;

use egress_tests::{Lab, STATE_DIR};

#[test]
fn every_thread_of_the_daemon_has_a_uid_of_its_own_no_capability_and_a_filter() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    let policy = lab.policy("allow: [{host: docs.example, check: payload}]");
    for on_demand in [true, false] {
        let _daemon = (!on_demand).then(|| lab.daemon());
        let mut probe = if on_demand { lab.sandbox().policy(policy) } else { lab.sandbox() }.probe();
        probe.expect("https('docs.example')", "200");

        let [daemon] = lab.daemon_children()[..] else { panic!("the helper has one child") };
        for thread in fs::read_dir(format!("/proc/{daemon}/task")).unwrap().flatten() {
            let Ok(status) = fs::read_to_string(thread.path().join("status")) else { continue };
            let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
            let ids: BTreeSet<_> =
                [field("Uid:"), field("Gid:")].into_iter().flat_map(str::split_whitespace).collect();
            assert!(ids.len() == 1 && ids.iter().all(|id| id.parse::<u32>().unwrap() > 1 << 30), "{ids:?}");
            for set in ["CapInh:", "CapPrm:", "CapEff:", "CapBnd:", "CapAmb:"] {
                assert_eq!(field(set), "0".repeat(16), "{set}");
            }
            assert_eq!([field("Groups:"), field("NoNewPrivs:"), field("Seccomp:")], ["", "1", "2"]);
        }
        let view = lab.sh(&format!(
            "cd /proc/{daemon}/root; find . -path .{STATE_DIR} -prune -o -type f -print | sort"
        ));
        view.output().assert_stdout("./etc/hosts\n./etc/nsswitch.conf\n./etc/resolv.conf\n");
        probe.finish().assert_success();
    }
}
