//! What a change of policy is said to widen and narrow.

use super::format::COMPLETE;
use super::*;

fn changes(old: &Policy, new: &Policy) -> Vec<String> {
    new.changes_from(old).iter().map(ToString::to_string).collect()
}

#[test]
fn each_widening_is_named_and_its_undoing_narrows() {
    let old = parse(COMPLETE).unwrap();
    assert_eq!(changes(&old, &old), [""; 0]);
    for (from, to, expected) in [
        ("host: github.com:22", "host: 'github.com:22,23'", "allow gains github.com:23"),
        ("[nginx]", "[nginx, any]", "listen_users gains any"),
        ("max_payload: 1MB, ", "", "scan: max_payload: 1000000 -> 67108864"),
        (
            "crm.acme.example, get_ticket",
            "crm.acme.example",
            "data class customer-email: shown_by loses get_ticket",
        ),
        (
            "{6}'",
            "{6}', shown_by: [get_ticket]",
            "data class ticket-id: now only the values of `shown_by` count",
        ),
        ("admin.cdn.acme.example, ", "", "deny loses admin.cdn.acme.example"),
        ("mode: enforce", "mode: observe", "mode: enforce -> observe"),
        ("users: [triage]", "users: [triage, ci]", "users gains ci"),
        ("listen: [8080]", "listen: auto", "listen: now auto"),
        ("calls_per_day: 200, ", "", "calls_per_day: 200 -> no limit"),
        ("on_exceed: freeze", "on_exceed: alert", "on_exceed: freeze -> alert"),
        (
            "- docs.acme.example",
            "- {host: docs.acme.example, check: name}",
            "docs.acme.example: check: payload -> name",
        ),
        ("2027-03-01", "2028-03-01", "pypi.corp.example: exception expires: 2027-03-01 -> 2028-03-01"),
        ("[\"GET", "[\"PUT /x\", \"GET", "api.github.com: requests gains PUT /x"),
        ("max_base64: 5MB", "max_base64: 6MB", "mcp.acme.example: max_base64: 5000000 -> 6000000"),
        (", team: {context: team}", "", "tool send_reply: bind loses team"),
    ] {
        let new = parse(&COMPLETE.replace(from, to)).unwrap();
        assert_eq!(changes(&old, &new), [format!("widens triage: {expected}")]);
        assert!(matches!(&changes(&new, &old)[..], [only] if only.starts_with("narrows")), "{expected}");
    }
}

#[test]
fn removing_a_credential_widens_and_so_does_sending_another_secret() {
    let with =
        |credential: &str| policy(&format!("allow: [{{host: a.example, mcp: true{credential}}}]")).unwrap();
    let (none, one) = (with(""), with(", credential: {header: X-Key, file: /one}"));
    let [removed, sent] = [
        "widens a: a.example: credential no longer replaces x-key, so the agent can send its own",
        "widens a: a.example: credential now sends the secret in /one",
    ];
    assert_eq!(changes(&one, &none), [removed]);
    assert_eq!(changes(&one, &with(", credential: {header: Other, file: /one}")), [removed]);
    assert_eq!(changes(&none, &one), [sent]);
    assert_eq!(changes(&with(", credential: {header: X-Key, file: /two}"), &one), [sent]);
    let renamed = with(", credential: {header: X-Key, file: /one, env: KEY}");
    assert_eq!(changes(&one, &renamed), ["changes a: a.example: credential changed"]);
}

#[test]
fn one_kind_of_secret_is_less_than_all_of_them() {
    let carrying =
        |what: &str| policy(&format!("allow: [{{host: a.example, may_carry: [{what}]}}]")).unwrap();
    assert_eq!(changes(&carrying(""), &carrying("jwt")), ["widens a: a.example: may_carry gains jwt"]);
    let expected =
        ["narrows a: a.example: may_carry loses secrets", "changes a: a.example: may_carry gains jwt"];
    assert_eq!(changes(&carrying("secrets"), &carrying("jwt")), expected);
}

#[test]
fn a_rule_under_a_wildcard_is_compared_with_that_wildcard() {
    let old = policy("allow: ['*.a.example', {host: x.a.example, check: payload}]").unwrap();
    let new = policy("allow: ['*.a.example']").unwrap();
    let expected = ["widens a: x.a.example: check: payload -> name", "changes a: allow loses x.a.example"];
    assert_eq!(changes(&old, &new), expected);
}

#[test]
fn losing_the_rule_that_held_quic_back_widens() {
    let old = policy("allow: ['x.a.example:443/udp', {host: '*.a.example', check: payload}]").unwrap();
    let new = policy("allow: ['x.a.example:443/udp']").unwrap();
    let expected = "widens a: x.a.example:443/udp: closed by `check: payload`: true -> false";
    assert_eq!(changes(&old, &new)[0], expected);
}

#[test]
fn a_new_agent_lists_what_it_may_do_and_a_new_webhook_stays_secret() {
    let new = "version: 1\nagents: {a: {allow: [a.example], budget: {calls_per_day: 1}}}\nalerts: {webhook: 'https://h/k'}";
    let expected = [
        "changes the daemon: alerts changed",
        "widens a: allow gains a.example",
        "widens a: the agent is added",
    ];
    assert_eq!(changes(&parse("version: 1").unwrap(), &parse(new).unwrap()), expected);
}
