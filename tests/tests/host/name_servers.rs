//! The machine's name servers as people really have them, and what a look-up is reported as.

use egress_tests::{Dns, Lab, Network, POLICY_FILE, RESOLVER, Rr};

const FIRST: &str = "203.0.113.54";
const FORMERR: u8 = 1;
const SERVFAIL: u8 = 2;
const REFUSED: u8 = 5;

/// A server that `/etc/resolv.conf` names before the lab's own.
fn first_server(lab: &Lab) -> Dns {
    lab.write("/etc/resolv.conf", format!("nameserver {FIRST}\nnameserver {RESOLVER}\n"));
    lab.internet.dns([203, 0, 113, 54])
}

/// Looks up an IPv4 address with one query, which gets three seconds.
fn dig(name: &str) -> String {
    format!("sh('dig +short +tries=1 +time=3 {name}')")
}

#[test]
fn a_server_that_is_silent_or_refuses_is_passed_over_and_then_asked_last() {
    for code in [None, Some(REFUSED)] {
        let lab = Lab::new();
        let (docs, wiki) = (lab.site("docs.example"), lab.site("wiki.example"));
        let first = first_server(&lab);
        first.fail_with(code, |_| true);
        let mut probe = lab.sandbox().allow("docs.example wiki.example").probe();
        probe.expect(&dig("docs.example"), &docs.v4.to_string());
        probe.expect(&dig("wiki.example"), &wiki.v4.to_string());
        assert!(first.server.saw("docs") && !first.server.saw("wiki"), "{code:?}");
    }
}

#[test]
fn a_name_that_only_the_first_server_knows_resolves_after_that_server_has_failed() {
    let lab = Lab::new();
    let docs = lab.site("docs.example");
    let vpn = first_server(&lab);
    vpn.set("intranet.example", [Rr::ip("203.0.113.9")]);
    let mut probe = lab.sandbox().allow("docs.example intranet.example").probe();
    for code in [SERVFAIL, REFUSED] {
        lab.dns.set("docs.example", [Rr::address(docs.v4).ttl(0)]);
        vpn.fail_with(Some(code), |query| query.windows(4).any(|label| label == b"docs"));
        probe.expect(&dig("docs.example"), &docs.v4.to_string());
    }
    probe.expect(&dig("intranet.example"), "203.0.113.9");
}

#[test]
fn a_server_that_rejects_edns_is_asked_without_it() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    let has_additional_record = |query: &[u8]| query[11] != 0;
    lab.dns.fail_with(Some(FORMERR), has_additional_record);
    lab.sandbox().allow("docs.example").probe().expect("https('docs.example')", "200");
}

#[test]
fn use_vc_keeps_every_query_on_tcp() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    lab.write("/etc/resolv.conf", format!("nameserver {RESOLVER}\noptions use-vc\n"));
    for mut probe in lab.probes(|sandbox| sandbox.allow("docs.example")) {
        probe.expect("https('docs.example')", "200");
    }
    assert!(lab.dns.queries().iter().all(|query| query.over_tcp), "{:?}", lab.dns.queries());
}

#[test]
fn a_link_local_server_is_reached_through_the_interface_that_its_line_names() {
    let lab = Lab::new();
    let docs = lab.site("docs.example");
    // The same prefix on another interface, where a query without its zone would go.
    lab.sh(
        "ip link add other0 type veth peer name other1 && ip link set other0 up && ip link set other1 up &&
            ip route add fe80::/64 dev other0 metric 1",
    )
    .output()
    .assert_success();
    lab.internet.ip("address add fe80::1/64 dev wan0 nodad");
    lab.internet.dns_at(("fe80::1%wan0", 53)).set("docs.example", [Rr::address(docs.v4)]);
    lab.write("/etc/resolv.conf", "nameserver fe80::1%eth0\n");
    for mut probe in lab.probes(|sandbox| sandbox.allow("docs.example")) {
        probe.expect("https('docs.example')", "200");
    }
}

#[test]
fn records_other_than_addresses_are_looked_up_for_a_name_that_a_proxy_or_the_hosts_file_serves() {
    let lab = Lab::new();
    for name in ["db.example", "pinned.example"] {
        lab.dns.set(name, [Rr::txt("v=lab"), Rr::srv(5432, "db.example")]);
    }
    lab.write("/etc/hosts", "127.0.0.1 localhost\n203.0.113.9 pinned.example\n");
    let agents = "agents: {bot: {allow: [db.example, pinned.example, outside.example]}}";
    lab.write(POLICY_FILE, format!("version: 1\nproxy: {{url: 'http://203.0.113.80:3128'}}\n{agents}"));
    let mut probe = lab.sandbox().policy(POLICY_FILE).probe();
    for name in ["db.example", "pinned.example"] {
        probe.expect(&dig(&format!("{name} TXT {name} SRV")), "\"v=lab\"\n0 0 5432 db.example.");
        assert_eq!(lab.audit().attempts(&format!("event=dns decision=allow host={name}")), 2);
    }
    probe.expect(&dig("outside.example SRV"), "").expect(&dig("paste.example TXT"), "");
    probe
        .finish()
        .assert_stderr_has("SRV look-up of outside.example, and the policy's `proxy` carries no DNS");
    lab.dns.assert_never_asked("paste");
}

#[test]
fn each_denied_curl_is_one_denial_whatever_the_search_domains() {
    let lab = Lab::new();
    for (ndots, network) in [1, 5].into_iter().zip(Network::BOTH) {
        let search = format!("search corp.example lab.example\noptions ndots:{ndots}");
        lab.write("/etc/resolv.conf", format!("nameserver {RESOLVER}\n{search}\n"));
        for (script, summary) in [
            ("curl -s https://paste.example", "summary: 1 denied"),
            ("curl -s https://paste", "summary: 1 denied"),
            ("curl -s https://paste.example; curl -s https://paste.example", "summary: 2 denied"),
        ] {
            lab.sandbox()
                .allow("docs.example")
                .network(network)
                .sh(script)
                .output()
                .assert_stderr_has(summary);
        }
    }
    lab.dns.assert_never_asked("paste");
}
