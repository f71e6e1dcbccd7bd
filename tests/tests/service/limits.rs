//! The limits of an agent's unit, and of the daemon's.

use egress_tests::ALICE;

use crate::machine::{DAEMON, Machine};

#[test]
fn a_sandbox_finds_its_units_limits_where_runtimes_look_and_cannot_change_them() {
    let machine = Machine::serving("allow: [docs.example]");
    let mut probe = machine.probe_in_unit("--property MemoryMax=500M --property CPUQuota=150%");
    probe.ok("own = '/sys/fs/cgroup' + open('/proc/self/cgroup').read().split('::')[1].strip()");
    for (file, text) in [("memory.max", "524288000"), ("memory.high", "max"), ("cpu.max", "150000 100000")] {
        probe.expect(&format!("open(own + '/{file}').read().strip()"), text);
    }
    probe.expect("sh('stat --file-system --format %T /sys/fs/cgroup')", "cgroup2fs");
    probe.ok("assert 'memory' in open('/sys/fs/cgroup/cgroup.controllers').read()");

    probe
        .expect("open(own + '/memory.max', 'w')", "EROFS|EACCES")
        .expect("os.mkdir('/sys/fs/cgroup/own')", "EROFS");
    probe.expect("os.listdir('/sys/fs/cgroup/system.slice')", "['bot.service']");
    probe.expect("os.getuid()", &ALICE.uid.to_string()).expect("https('docs.example')", "200");
    probe.ok("socket.socket(socket.AF_UNIX).connect(os.environ['EGRESS_SOCKET'])");
    probe.finish().assert_success();
}

#[test]
fn the_daemons_unit_bounds_its_memory_and_lets_it_ask_for_landlock() {
    let machine = Machine::serving("allow: [docs.example]");
    assert_eq!(machine.property(DAEMON, "MemoryMax"), (10_u64 << 30).to_string());
    assert!(machine.property(DAEMON, "SystemCallFilter").contains("landlock_create_ruleset"));
}
