//! `check: payload`: what the gateway refuses, and that honest clients do not notice it.

mod archives;
mod ca_key;
mod changes;
mod clients;
mod credentials;
mod data;
mod depth;
mod limits;
mod memory;
mod multipart;
mod parking;
mod protocols;
mod ranges;
mod requests;
mod slow_scans;
mod spool;
pub(crate) mod streams;
mod tokens;
mod trust;
mod uploads;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use egress_tests::{Lab, POLICY_FILE, Record, Running, Sandbox, Server};

const PYTHON: &str = "/srv/clients/bin/python";
/// curl, printing the status on a line after the body.
const CURL: &str = r"curl -sS -w '\n%{http_code}\n'";

pub(crate) trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// A sandbox of the agent `bot`, with these settings.
fn sandbox(lab: &Lab, settings: &str) -> Sandbox {
    lab.sandbox().policy(lab.policy(settings))
}

/// The same policy file, with top-level `data_classes`.
pub(crate) fn policy_with_classes(lab: &Lab, classes: &str, settings: &str) -> &'static str {
    let agents = std::fs::read_to_string(lab.policy(settings)).unwrap();
    lab.write(POLICY_FILE, format!("{agents}data_classes: {classes}\n"))
}

/// A lab with the libraries of `scripts/install-clients`, and this folder's programs in `/srv`.
fn lab_with_clients() -> Lab {
    let lab = Lab::builder().share_cached("clients").build();
    lab.write("/srv/server.py", include_str!("server.py"));
    lab.write("/srv/client.py", include_str!("client.py"));
    lab
}

/// Writes a certificate and its key for `name`, and returns the file and the address to serve at.
fn certified_site(lab: &Lab, name: &str) -> (String, String) {
    let (address, identity) = (lab.empty_site(name).v4, lab.ca.issue(&[name]));
    lab.dns.set(name, [egress_tests::Rr::address(address)]);
    let file = format!("/srv/{name}.pem");
    lab.write(&file, identity.certificate_pem + &identity.key_pem);
    (file, address.to_string())
}

/// Starts one of the servers of `server.py`, which prints a line for everything that it gets.
fn python_server(lab: &Lab, kind: &str, name: &str) -> Running {
    let (certificate, address) = certified_site(lab, name);
    let mut server =
        lab.internet.command(PYTHON).args(["/srv/server.py", kind, &address, &certificate]).spawn();
    assert_eq!(server.read_line(), "ready");
    server
}

/// An HTTPS server that reads one request's head, and leaves the rest to `serve`.
pub(crate) fn raw_site(
    lab: &Lab,
    name: &str,
    serve: impl Fn(&str, &mut dyn Stream) -> io::Result<()> + Send + Sync + 'static,
) -> Server {
    let (site, config) = (lab.empty_site(name), Arc::new(lab.ca.server_config(&[name])));
    lab.dns.set(name, [egress_tests::Rr::address(site.v4)]);
    lab.internet.tcp((site.v4, 443), move |connection| {
        let tls = rustls::ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        let mut stream = BufReader::new(rustls::StreamOwned::new(tls, connection));
        let mut head = String::new();
        while stream.read_line(&mut head)? > 2 {}
        serve(&head, stream.get_mut())?;
        stream.get_mut().flush()
    })
}

pub(crate) fn send_chunk(stream: &mut dyn Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())?;
    stream.flush()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// An `aws-access-key-id` that nobody issued.
pub(crate) fn secret() -> String {
    let letters =
        (0..16).map(|at| char::from(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[(at * at * 7 + at * 12 + 16) % 31]));
    format!("AKIA{}", letters.collect::<String>())
}

/// Runs [`CURL`] once for each line of arguments. Each answer is `200`, or the status and the refusal's reason.
fn outcomes(sandbox: Sandbox, requests: &[impl AsRef<str>]) -> Vec<String> {
    let script: String =
        requests.iter().map(|request| format!("{CURL} {}; echo ==\n", request.as_ref())).collect();
    let output = sandbox.sh(&script).output();
    eprintln!("{}", output.stderr);
    output.assert_success().assert_never_says(&secret());
    output.stdout.split_terminator("==\n").map(outcome).collect()
}

fn outcome(printed: &str) -> String {
    let (body, status) = printed.trim_end().rsplit_once('\n').unwrap_or(("", printed.trim()));
    let json: Record = serde_json::from_str(body).unwrap_or_default();
    json["error"]["reason"].as_str().map_or(status.to_owned(), |reason| format!("{status} {reason}"))
}

/// Checks what each request comes to, given as its arguments and its outcome.
#[track_caller]
fn expect(sandbox: Sandbox, cases: &[(&str, &str)]) {
    let requests: Vec<_> = cases.iter().map(|(request, _)| *request).collect();
    let got = outcomes(sandbox.env("SECRET", &secret()), &requests);
    assert_eq!(requests.into_iter().zip(got.iter().map(String::as_str)).collect::<Vec<_>>(), cases);
}
