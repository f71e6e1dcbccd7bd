//! An upload that a reload overtakes, and the records of a request.

use std::io::{self, Read};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};

use egress_tests::{Lab, Response, Running, wait_until};

use super::{CURL, outcome, raw_site};

/// More than the sockets between the gateway and the server can hold.
const SIZE: u64 = 12_000_000;
const ALMOST_ALL: u64 = SIZE - 16_384;

fn allow_only(lab: &Lab, path: &str) {
    lab.policy(&format!("allow: [{{host: store.example, requests: ['PUT {path}'], may_carry: [secrets]}}]"));
}

fn reload(lab: &Lab, path: &str) {
    allow_only(lab, path);
    lab.egress("reload").output().assert_success();
}

fn upload(lab: &Lab, size: u64) -> Running {
    lab.write("/tmp/file", vec![b' '; size as usize]);
    lab.sandbox().sh(&format!("{CURL} -T /tmp/file https://store.example/a")).spawn()
}

/// A server that reads no body until it is told to. It reports 0 for each head, and then the body's length.
fn stalling_store(lab: &Lab) -> (Sender<()>, Receiver<u64>) {
    let ((go_on, told), (report, reports)) = (channel(), channel());
    let told = Mutex::new(told);
    raw_site(lab, "store.example", move |_, stream| {
        report.send(0).unwrap();
        told.lock().unwrap().recv().unwrap();
        // The start of the body may have been read along with the head.
        let mut body = stream.take(ALMOST_ALL);
        let outcome = io::copy(&mut body, &mut io::sink());
        report.send(ALMOST_ALL - body.limit()).unwrap();
        outcome?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
        stream.flush()?;
        io::copy(stream, &mut io::sink()).map(drop)
    });
    (go_on, reports)
}

#[test]
fn a_reload_stops_an_upload_that_it_no_longer_allows_and_no_other() {
    let lab = Lab::builder().without_tap().build();
    let (go_on, reports) = stalling_store(&lab);
    allow_only(&lab, "/a");
    let _daemon = lab.daemon();
    for (path, expected) in [("/*", "200"), ("/b", "403 request_not_allowed")] {
        let client = upload(&lab, SIZE);
        reports.recv_timeout(egress_tests::patience()).unwrap();
        reload(&lab, path);
        go_on.send(()).unwrap();
        assert_eq!(outcome(&client.finish().stdout), expected);
        let arrived = reports.recv_timeout(egress_tests::patience()).unwrap();
        assert_eq!(arrived == ALMOST_ALL, expected == "200", "{arrived}");
    }
    let allowed = lab.audit().matching("event=request decision=allow");
    let denied = lab.audit().expect("event=request decision=deny");
    assert!(allowed.len() == 2 && allowed.iter().all(|record| record["policy"] != denied["policy"]));
}

#[test]
fn a_request_whose_server_is_still_being_reached_is_judged_by_the_new_policy() {
    let lab = Lab::new();
    let (store, config) = (lab.empty_site("store.example"), lab.ca.server_config(&["store.example"]));
    let (config, (go_on, told), (report, reports)) = (std::sync::Arc::new(config), channel(), channel());
    let told = Mutex::new(told);
    lab.dns.set("store.example", [egress_tests::Rr::address(store.v4)]);
    let server = lab.internet.tcp((store.v4, 443), move |connection| {
        told.lock().unwrap().recv().unwrap();
        let tls = rustls::ServerConnection::new(config.clone()).unwrap();
        let arrived = rustls::StreamOwned::new(tls, connection).read(&mut [0; 99]).unwrap_or(0);
        report.send(arrived).map_err(io::Error::other)
    });
    allow_only(&lab, "/a");
    let _daemon = lab.daemon();
    let client = upload(&lab, 10);
    wait_until("the gateway has connected", || !server.visits().is_empty());
    reload(&lab, "/b");
    go_on.send(()).unwrap();
    assert_eq!(reports.recv_timeout(egress_tests::patience()), Ok(0));
    assert_eq!(outcome(&client.finish().stdout), "403 request_not_allowed");
}

#[test]
fn a_query_shows_the_size_and_status_of_an_inspected_response() {
    let lab = Lab::new();
    let _store = lab.site_with("store.example", |request| match request.target.as_str() {
        "/file" => Response::new(200, vec![b'x'; 5_000_000]),
        _ => Response::new(404, "gone"),
    });
    let script = "curl -sS https://store.example/file | wc -c; curl -sS --http1.1 https://store.example/none";
    super::sandbox(&lab, "allow: [store.example]\nscan: {}")
        .sh(script)
        .output()
        .assert_stdout("5000000\ngone");
    let rows = lab.egress("audit query --event request --json").output().json_lines();
    let got: Vec<_> =
        rows.iter().map(|row| (row["bytes_received"].as_u64(), row["close"]["status"].as_u64())).collect();
    assert_eq!(got, [(Some(5_000_000), Some(200)), (Some(4), Some(404))]);
}
