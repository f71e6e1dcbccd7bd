//! An idle HTTP/1 connection is parked, and neither its client nor its server can tell.

use egress_tests::{Daemon, Lab, Running, wait_until};

use super::{raw_site, secret};

const RULES: &str = "allow: [tracker.example, tracker.example:80]\nscan: {}";

fn daemon(lab: &Lab) -> Daemon {
    lab.policy(RULES);
    lab.daemon_with(|daemon| daemon.env("RUST_LOG", "debug"))
}

fn client(lab: &Lab, scheme: &str) -> Running {
    let program = lab.write("/srv/parking.py", include_str!("parking.py"));
    lab.sandbox().command("python3").args([program, scheme]).spawn()
}

/// Returns the status, once the connection has been parked after the response.
fn post(daemon: &Daemon, client: &mut Running, text: &str) -> String {
    let parkings = || daemon.process().stderr().matches("parked").count();
    let before = parkings();
    client.send(format!("{text}\n"));
    let status = client.read_line();
    wait_until("the connection is parked", || parkings() > before);
    status
}

#[test]
fn both_connections_go_on_and_each_later_request_is_judged_and_hashed() {
    for scheme in ["https", "http"] {
        let lab = Lab::new();
        let (tracker, daemon) = (lab.site("tracker.example"), daemon(&lab));
        let mut client = client(&lab, scheme);
        let leak = format!("{},", secret());
        let statuses = ["first,", &leak, "third,"].map(|text| post(&daemon, &mut client, text));
        assert_eq!(statuses, ["200", "403", "200"]);
        let bodies: Vec<_> = tracker.server.requests().iter().map(|request| request.text()).collect();
        assert!(bodies == ["first,", "third,"].map(|text| text.repeat(20_000)));
        assert_eq!(tracker.server.visits().len(), 1);
        for (decision, text) in [("allow", "third,"), ("deny", &leak)] {
            let hash = lab.sh("sha256sum").input(text.repeat(20_000)).output().stdout;
            lab.audit().expect(&format!("decision={decision} payload_sha256={}", &hash[..64]));
        }
    }
}

#[test]
fn a_parked_connection_that_its_server_closes_is_let_go_and_the_next_post_gets_another() {
    let lab = Lab::new();
    let (close, told) = std::sync::mpsc::channel();
    let told = std::sync::Mutex::new(told);
    let server = raw_site(&lab, "tracker.example", move |_, stream| {
        stream.write_all(b"HTTP/1.1 201 Created\r\nContent-Length: 0\r\n\r\n")?;
        stream.flush()?;
        let _ = told.lock().unwrap().recv();
        Ok(())
    });
    let (daemon, mut client) = (daemon(&lab), client(&lab, "https"));
    let has_a_server = || !lab.sh("ss -Htn 'dport = :443'").output().assert_success().stdout.is_empty();
    for visits in 1..=2 {
        assert_eq!((&*post(&daemon, &mut client, ""), server.visits().len()), ("201", visits));
        assert!(has_a_server());
        close.send(()).unwrap();
        wait_until("the gateway has closed its end too", || !has_a_server());
    }
}

#[test]
fn the_start_of_a_pipelined_request_is_kept_and_a_freeze_ends_a_parked_connection() {
    let lab = Lab::new();
    let (tracker, daemon) = (lab.site("tracker.example"), daemon(&lab));
    let script = r"exec 3<>/dev/tcp/tracker.example/80
        echo -ne 'GET /one HTTP/1.1\r\nHost: tracker.example\r\n\r\nGET /tw' | cat >&3
        read -r; printf 'o HTTP/1.1\r\nHost: tracker.example\r\n\r\n' >&3
        grep -c hello <&3";
    let mut client = lab.sandbox().sh(script).spawn();
    daemon.process().wait_for_stderr("parked");
    client.send("\n");
    wait_until("it is parked again", || daemon.process().stderr().matches("parked").count() > 1);
    assert_eq!(tracker.server.requests()[1].target, "/two");

    for command in ["freeze bot", "thaw bot"] {
        lab.egress(command).output().assert_success();
    }
    assert_eq!(client.read_line(), "2");
}
