//! The short cuts for an address that has many names give what judging all of them does.

use std::net::SocketAddr;
use std::time::Duration;

use egress_policy::{Check, Protocol};

use super::world::{SERVER, name, reload, rules, start};

const AGENT: &str = "allow: ['*.web.example', '*.web.example:80', '*.api.example', '*.db.example:5432', \
    {host: '*.raw.example', check: address}]";

#[test]
fn the_wall_has_after_each_look_up_what_writing_it_afresh_would_give() {
    let (world, kernel, session) = start(AGENT);
    // Long enough for each kind of name to push out the last of another.
    let zones = [("raw", 2), ("web", 3), ("api", 260), ("db", 1), ("api", 3), ("raw", 260), ("web", 2)];
    for (number, zone) in zones.into_iter().flat_map(|(zone, count)| [zone].repeat(count)).enumerate() {
        *world.seconds_passed.lock() += 1;
        let host = name(&format!("n{number}.{zone}.example"));
        session.addresses.claim(&host, &[SERVER], Duration::ZERO, |_| {}).unwrap();
        let written = kernel.grants.lock().clone();
        session.apply_rules().unwrap();
        assert_eq!(written, *kernel.grants.lock(), "{host}");
    }
}

#[test]
fn a_verdict_is_not_used_again_after_a_look_up_or_a_reload() {
    let (_, _, session) = start(AGENT);
    let check = |port| {
        let to = SocketAddr::new(SERVER, port);
        session
            .addresses
            .judge(&session.rules(), to, Protocol::Tcp, 0)
            .permit
            .ok()
            .map(|permit| permit.check())
    };
    let look_up = |host| session.addresses.claim(&name(host), &[SERVER], Duration::ZERO, |_| {}).unwrap();
    assert_eq!(check(443), None);
    look_up("a.raw.example");
    assert_eq!([check(443), check(22), check(443)], [Some(Check::Address), None, Some(Check::Address)]);
    look_up("a.api.example");
    assert_eq!(check(443), Some(Check::Name));
    session.replace_rules(rules("allow: ['*.api.example:80']"));
    assert_eq!(check(443), None);
    reload(&session, rules(AGENT));
    assert_eq!(check(443), Some(Check::Name));
}
