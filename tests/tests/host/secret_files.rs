//! No sandbox reads a file that the policy names as a secret, however and whenever the file gets there.

use std::fs;

use egress_tests::{ALICE, Lab, Probe, ROOT, Sandbox, Site, wait_until};

const SECRET: &str = "a-secret-of-the-gateway";

fn policy(lab: &Lab, file: &str) -> &'static str {
    lab.policy(&format!("allow: [{{host: api.example, credential: {{header: X-Key, file: {file}}}}}]"))
}

fn on_host(lab: &Lab, script: &str) {
    lab.sh(script).output().assert_success();
}

fn last_key(api: &Site) -> Option<String> {
    Some(api.server.requests().pop()?.header("x-key")?.to_owned())
}

#[track_caller]
fn assert_finds_no_secret(probe: &mut Probe, files: &str) {
    let found = probe.ask(&format!("sh('grep -Rsh {SECRET} {files}; echo searched')"));
    assert_eq!(found, "searched");
}

#[test]
fn a_secret_that_is_renamed_into_place_is_used_and_stays_hidden_from_every_user() {
    let lab = Lab::new();
    let api = lab.site("api.example");
    lab.write("/etc/egress/key", SECRET);
    lab.write("/etc/egress/notes/readme", "beside it");
    policy(&lab, "/etc/egress/key");
    let _daemon = lab.daemon();
    let start = |sandbox: Sandbox| {
        Probe::start(sandbox.command("python3").with(|run| run.current_dir("/etc/egress")))
    };
    let mut probes = [lab.sandbox(), lab.sandbox_of(ALICE), lab.sandbox_of(ROOT)].map(start);

    lab.write("/etc/egress/key.new", format!("{SECRET}-2"));
    probes.iter_mut().for_each(|probe| assert_finds_no_secret(probe, "/etc/egress ."));
    fs::rename("/etc/egress/key.new", "/etc/egress/key").unwrap();
    for probe in &mut probes {
        assert_finds_no_secret(probe, "/etc/egress . notes/../key /proc/self/cwd/key");
        probe.expect("open('notes/readme').read()", "beside it");
    }
    wait_until("the new secret is sent", || {
        probes.iter_mut().for_each(|probe| _ = probe.expect("https('api.example')", "200"));
        last_key(&api) == Some(format!("{SECRET}-2"))
    });
    lab.audit().assert_none("event=fault");
}

#[test]
fn a_secret_behind_links_stays_hidden_when_they_are_swapped_as_in_a_kubernetes_volume() {
    let lab = Lab::new();
    lab.write("/srv/volume/..1/key", SECRET);
    on_host(&lab, "cd /srv/volume && ln -s ..1 ..data && ln -s ..data/key key");
    let mut probe = lab.sandbox().policy(policy(&lab, "/srv/volume/key")).probe();
    assert_finds_no_secret(&mut probe, "/srv/volume");
    lab.write("/srv/volume/..2/key", SECRET);
    on_host(&lab, "cd /srv/volume && ln -s ..2 ..new && mv -T ..new ..data && rm -r ..1");
    assert_finds_no_secret(&mut probe, "/srv/volume");
}

#[test]
fn a_readable_secret_in_a_folder_that_the_command_works_in_stops_the_start_and_each_cure_works() {
    let lab = Lab::new();
    let run = |sandbox: Sandbox, file: &str| {
        sandbox.policy(policy(&lab, file)).sh(&format!("cat {file}; mktemp -p /tmp")).output()
    };
    for file in ["/tmp/key", "/etc/key"] {
        lab.write(file, SECRET);
        let refused = run(lab.sandbox(), file);
        refused.assert_code(125).assert_stdout("").assert_stderr_has(file).assert_stderr_has("mode 600");
        on_host(&lab, &format!("chmod 600 {file}"));
        run(lab.sandbox(), file).assert_success().assert_never_says(SECRET);
        run(lab.sandbox_of(ROOT), file).assert_code(125).assert_stderr_has("a folder of its own");
    }
    on_host(&lab, "mkdir /tmp/secrets && mv /tmp/key /tmp/secrets");
    run(lab.sandbox_of(ROOT), "/tmp/secrets/key").assert_success().assert_never_says(SECRET);
}

#[test]
fn hiding_a_secret_opens_nothing_else_in_its_folder() {
    let lab = Lab::new();
    lab.write("/srv/closed/key", SECRET);
    lab.write("/srv/closed/other", SECRET);
    on_host(&lab, "chmod 750 /srv/closed");
    let mut probe = lab.sandbox().policy(policy(&lab, "/srv/closed/key")).probe();
    probe.expect("open('/srv/closed/other')", "EACCES");
}

#[test]
fn a_reload_that_adds_a_secret_which_a_sandbox_can_read_is_refused_with_the_cure() {
    let lab = Lab::new();
    let api = lab.site("api.example");
    lab.policy("allow: [api.example]");
    let _daemon = lab.daemon();
    let (mut alice, root) = (lab.sandbox_of(ALICE).probe(), lab.sandbox_of(ROOT).probe());
    policy(&lab, lab.write("/etc/egress/key", SECRET));
    on_host(&lab, "chmod 600 /etc/egress/key");
    lab.egress("reload").output().assert_failure().assert_stderr_has("uid 0");
    root.finish();

    for access in ["chmod 644", "chmod 640 key && chgrp team"] {
        on_host(&lab, &format!("cd /etc/egress && {access} key"));
        let refused = lab.egress("reload").output();
        refused.assert_failure().assert_stderr_has("/etc/egress/key").assert_stderr_has("mode 600");
    }
    alice.expect("https('api.example')", "200");
    assert_eq!(last_key(&api), None);

    on_host(&lab, "chgrp root /etc/egress/key");
    lab.egress("reload").output().assert_success();
    alice.expect("https('api.example')", "200").expect("open('/etc/egress/key')", "EACCES");
    assert_eq!(last_key(&api).as_deref(), Some(SECRET));
}

#[test]
fn a_sandbox_that_comes_to_see_a_secret_in_another_way_is_ended_with_a_fault() {
    let lab = Lab::new();
    let file = lab.write("/srv/secrets/key", SECRET);
    let probe = lab.sandbox().policy(policy(&lab, file)).probe();
    fs::rename("/srv/secrets", "/srv/old").unwrap();
    lab.write(file, SECRET);
    assert_eq!(lab.audit().expect("event=fault")["file"], file);
    lab.audit().expect("event=exit");
    probe.finish().assert_failure().assert_stderr_has("could read the secret");
}
