//! What a denial tells its reader to do is something that this reader can do, and it works.

use egress_tests::{ALICE, Lab, POLICY_FILE};

/// The rest of the first line that has `start` in it.
fn after<'a>(text: &'a str, start: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("no {start:?} in {text}"));
    rest.lines().next().unwrap()
}

#[test]
fn an_ordinary_user_is_told_what_to_ask_root_for_wherever_the_denial_shows() {
    let lab = Lab::new();
    let (docs, _wiki) = (lab.site("docs.example"), lab.site("wiki.example"));
    lab.policy("allow: ['docs.example:80']");
    let _daemon = lab.daemon();
    let fronted = format!("curl -s -H 'Host: wiki.example' http://{}/", docs.name);
    let mut agent = lab
        .sandbox_of(ALICE)
        .sh(&format!("curl -s https://wiki.example/; {fronted}; egress why; echo done; read -r"))
        .spawn();
    let said: Vec<_> =
        std::iter::repeat_with(|| agent.read_line()).take_while(|line| line != "done").collect();
    let status = lab.sh("egress status").user(ALICE).output();
    let output = agent.finish();
    for text in [&said.join("\n"), &status.stdout, &output.stderr] {
        assert!(text.contains("ask root to allow wiki.example") && !text.contains("--allow"), "{text}");
    }

    lab.sh(after(&output.stderr, "to run: ")).user(ALICE).output().assert_success();
    lab.sandbox_of(ALICE).sh("curl -sS https://wiki.example/").output().assert_stdout_has("hello from wiki");
}

#[test]
fn root_is_told_flags_that_keep_the_agents_other_rules() {
    let lab = Lab::new();
    let (_docs, _wiki) = (lab.site("docs.example"), lab.site("wiki.example"));
    lab.policy("allow: [docs.example]");
    let _daemon = lab.daemon();
    let both = "curl -sS https://docs.example/ && curl -sS https://wiki.example/";
    let denied = lab.sandbox().sh(both).output();
    lab.sandbox().options(after(&denied.stderr, "allow it with ")).sh(both).output().assert_success();
}

#[test]
fn a_denied_proxy_from_the_environment_is_named_with_its_variable_and_the_policys_key() {
    let lab = Lab::new();
    let (_docs, proxy) = (lab.site("docs.example"), lab.site("proxy.example"));
    let _local = lab.host.tcp(("127.0.0.1", 3128), |_| Ok(()));
    let run = |value: &str| {
        lab.sandbox()
            .policy(POLICY_FILE)
            .env("HTTPS_PROXY", value)
            .sh("curl -s https://docs.example/")
            .output()
    };
    lab.policy("allow: [docs.example]");
    for place in ["proxy.example:3128", &format!("{}:3128", proxy.v4), "localhost:3128"] {
        let output = run(&format!("http://bot:hunter2@{place}/"));
        output.assert_failure().assert_stderr_has(&format!("proxy: {{url: \"http://{place}\""));
        output
            .assert_stderr_has("unset HTTPS_PROXY")
            .assert_never_says("--allow")
            .assert_never_says("hunter2");
    }
    assert!(!lab.audit().text().contains("hunter2"));
    lab.assert_unreached(&proxy);

    let advised = run("proxy.example:3128");
    let (setting, _) = after(&advised.stderr, "give the policy `").split_once('`').unwrap();
    lab.write(POLICY_FILE, format!("{}{setting}\n", std::fs::read_to_string(POLICY_FILE).unwrap()));
    run("proxy.example:3128").assert_stderr_has("needs no variable, so unset HTTPS_PROXY");
}

#[test]
fn observe_mode_says_that_some_things_stay_refused() {
    let lab = Lab::new();
    let registry = lab.site("pypi.org");
    lab.policy("mode: observe");
    let _daemon = lab.daemon();
    let output = lab.sandbox().sh("curl -s https://pypi.org/").output();
    lab.assert_unreached(&registry);
    for text in [output.stderr, lab.egress("status").output().stdout] {
        assert!(
            text.contains("data can leave") && !text.to_lowercase().contains("nothing is enforced"),
            "{text}"
        );
    }
}
