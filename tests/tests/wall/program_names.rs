//! Whom a record names.

use egress_tests::Lab;

#[test]
fn a_denial_in_a_named_thread_names_the_program() {
    let lab = Lab::new();
    for mut probe in lab.probes(|sandbox| sandbox.allow("docs.example")) {
        probe.ok("import threading; answers = []");
        probe.ok(
            "def work():\n with open('/proc/thread-self/comm', 'w') as name: name.write('HTTP Client')\n \
                  answers.extend(map(attempt, [\"tcp('203.0.113.9')\", \"resolve('paste.example')\"]))",
        );
        probe.ok("thread = threading.Thread(target=work); thread.start(); thread.join()");
        probe.expect("answers", "['EPERM', 'EAI_NONAME']");
    }
    lab.audit().expect_twice("decision=deny ip=203.0.113.9 process=python3");
    lab.audit().expect_twice("decision=deny host=paste.example process=python3");
}
