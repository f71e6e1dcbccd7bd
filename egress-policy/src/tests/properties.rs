//! What must hold for any policy, over small pools of names and ranges that overlap often.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::{Check, Effect, MinuteWindow, NewEntry, PolicyText, Protocol, Reason, Source};

const NETS: &[&str] = &[
    "0.0.0.0/0",
    "10.0.0.0/8",
    "10.1.0.0/16",
    "10.1.2.3",
    "127.0.0.0/8",
    "128.0.0.0/1",
    "169.254.0.0/15",
    "169.254.7.0/24",
    "::/0",
    "2001:db8::/32",
    "fe80::/9",
    "::1",
    "::ffff:10.1.0.0/112",
    "64:ff9b::/96",
];
const ADDRESSES: &[&str] = &[
    "10.1.2.3",
    "10.1.9.9",
    "10.2.0.1",
    "127.0.0.1",
    "127.0.0.2",
    "0.0.0.0",
    "169.254.7.1",
    "169.254.9.1",
    "169.255.0.1",
    "203.0.113.7",
    "::1",
    "2001:db8::1",
    "2001:db9::1",
    "fe80::1",
    "fec0::1",
    "::ffff:10.1.2.3",
    "64:ff9b::a01:203",
];
const PATTERNS: &[&str] =
    &["a.example", "x.a.example", "*.a.example", "*.x.a.example", "*.github.com", "localhost"];
const SOURCES: &[&str] = &["x.a.example", "https://y.x.a.example", "*.x.a.example", "api.github.com"];
const NAMES: &[&str] = &[
    "a.example",
    "x.a.example",
    "y.x.a.example",
    "npm.a.example",
    "b.example",
    "api.github.com",
    "unix",
    "-b.example",
];
const PORTS: [(u16, Protocol); 4] =
    [(22, Protocol::Tcp), (22, Protocol::Udp), (443, Protocol::Tcp), (443, Protocol::Udp)];

/// Keys that ask for more to be looked at, and allow nothing.
const LIMITS: &[&str] = &[
    ", check: payload",
    ", mcp: true",
    ", sanitize: [body]",
    ", credential: {header: x-key, file: /key}",
    ", scan: {max_base64: 9}",
    ", requests: ['GET /']",
];
const AGENT_LIMITS: &[&str] = &[", scan: {}", ", rego: a.rego"];

/// What a policy is made of.
#[derive(Clone, Debug)]
enum Part {
    Allow(String),
    Deny(String),
    AgentKey(&'static str),
    Source(&'static str),
}

fn part() -> impl Strategy<Value = Part> {
    let place = || {
        let host = prop_oneof![1 => select(NETS), 2 => select(PATTERNS)];
        let ports = ["", "", ", ports: 22", ", ports: [22, 443]", ", protocol: both", ", protocol: udp"];
        (host, select(ports.to_vec())).prop_map(|(host, ports)| format!("host: '{host}'{ports}"))
    };
    let key = prop_oneof![
        select(&[", check: address", ", check: name", ", may_carry: [jwt]"][..]).prop_map(String::from),
        select(LIMITS).prop_map(String::from),
        select(NETS).prop_map(|net| format!(", addresses: '{net}'")),
        (2026..2029).prop_map(|year| format!(", exception: {{reason: r, risk: low, expires: {year}-06-01}}")),
    ];
    let subject = prop_oneof![9 => place(), 1 => Just("preset: github".to_owned())];
    prop_oneof![
        12 => (subject, vec(key, 0..3)).prop_map(|(subject, keys)| Part::Allow(subject + &keys.concat())),
        2 => place().prop_map(Part::Deny),
        1 => select(AGENT_LIMITS).prop_map(Part::AgentKey),
        1 => select(SOURCES).prop_map(Part::Source),
    ]
}

fn text_of(parts: &[Part]) -> String {
    let [mut allow, mut deny, mut keys, mut sources] = <[String; 4]>::default();
    for part in parts {
        match part {
            Part::Allow(rule) => allow += &format!("{{{rule}}},"),
            Part::Deny(rule) => deny += &format!("{{{rule}}},"),
            Part::AgentKey(key) => keys += key,
            Part::Source(source) => sources += &format!("'{source}',"),
        }
    }
    text_shown_by(&sources, &format!("allow: [{allow}], deny: [{deny}]{keys}"))
}

fn policy_of(parts: &[Part]) -> Result<Policy, PolicyError> {
    parse(&text_of(parts))
}

fn agent_of(parts: &[Part]) -> Agent {
    policy_of(parts).unwrap().agent(None).unwrap().clone()
}

/// Parts that are valid together.
fn parts() -> impl Strategy<Value = Vec<Part>> {
    vec(part(), 0..20).prop_map(|parts| {
        parts.into_iter().fold(Vec::new(), |mut kept, part| {
            kept.push(part);
            if policy_of(&kept).is_err() {
                kept.pop();
            }
            kept
        })
    })
}

fn verdicts(agent: &Agent) -> Vec<Result<Permit, Refusal>> {
    let by_port = |(port, protocol)| {
        let names = NAMES.iter().map(move |host| agent.connect_name(&name(host), None, port, protocol, NOW));
        names.chain(ADDRESSES.iter().map(move |address| agent.connect(ip(address), port, protocol, &[], NOW)))
    };
    PORTS.into_iter().flat_map(by_port).collect()
}

/// Whether some flow is newly allowed, is looked into less deeply, or has lost a limit.
fn is_wider(old: &Agent, new: &Agent) -> bool {
    let limits = |permit: &Permit| {
        let payload = permit.payload();
        [
            permit.check() >= Check::Name,
            permit.check() == Check::Payload,
            permit.request("POST", "/").is_err(),
            payload.credential.is_some(),
            payload.mcp,
            !payload.sanitize.is_empty(),
            permit.scan().max_base64.is_some(),
        ]
    };
    let carries = |permit: &Permit| permit.check() < Check::Payload || permit.payload().may_carry("jwt");
    verdicts(old).iter().zip(verdicts(new)).any(|verdicts| match verdicts {
        (Ok(old), Ok(new)) => {
            limits(old).into_iter().zip(limits(&new)).any(|(old, new)| old && !new)
                || carries(&new) && !carries(old)
        }
        (old, new) => old.is_err() && new.is_ok(),
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn the_longest_match_in_the_table_is_the_verdict(parts in parts(), grant in select(NETS)) {
        let agent = agent_of(&parts);
        let agent = agent.with_grant(&format!("[{grant}]:22,443"), NOW + 9).unwrap_or(agent);
        let table = agent.ranges(NOW);
        for (address, (port, protocol)) in ADDRESSES.iter().flat_map(|text| PORTS.map(|port| (ip(text), port))) {
            let holds = |range: &&crate::Range| {
                (range.port, range.protocol) == (port, protocol) && range.net.contains(&address.to_canonical())
            };
            let longest = table.iter().filter(holds).max_by_key(|range| range.net.prefix_len());
            let verdict = agent.connect(address, port, protocol, &[], NOW).ok();
            prop_assert_eq!(
                longest.and_then(|range| Some((range.verdict?, range.until))),
                verdict.map(|permit| (permit.check(), permit.until())),
                "{} {} {}", address, port, protocol
            );
        }
    }

    #[test]
    fn order_changes_neither_the_hash_nor_a_verdict(mut parts in parts()) {
        let forward = agent_of(&parts);
        parts.reverse();
        let backward = agent_of(&parts);
        prop_assert_eq!(forward.hash(), backward.hash());
        prop_assert_eq!(format!("{:?}", verdicts(&forward)), format!("{:?}", verdicts(&backward)));
    }

    #[test]
    fn a_suggestion_works_as_a_flag_as_a_grant_and_in_the_file(
        parts in parts(),
        host in select(NAMES),
        address in select(ADDRESSES),
        (port, protocol) in select([&PORTS[..], &[(5432, Protocol::Tcp), (8443, Protocol::Tcp)]].concat()),
    ) {
        let (agent, host, address) = (agent_of(&parts), name(host), ip(address));
        let resolved = |agent: &Agent| {
            let permit = agent.connect_name(&host, Some(address), port, protocol, NOW)?;
            let is_local = address.to_canonical().is_loopback();
            agent.admit(&host, address, if is_local { Source::HostsFile } else { Source::Dns }, NOW).map(|()| permit)
        };
        type Attempt<'a> = &'a dyn Fn(&Agent) -> Result<Permit, Refusal>;
        let attempts: [Attempt; 4] = [
            &|agent| agent.connect_name(&host, None, port, protocol, NOW),
            &|agent| agent.connect(address, port, protocol, &[], NOW),
            &resolved,
            &|agent| agent.lookup(&host, NOW),
        ];
        for (at, attempt) in attempts.into_iter().enumerate() {
            let Err(Refusal { suggestion: Some(rule), reason, .. }) = attempt(&agent) else { continue };
            prop_assert!(!rule.starts_with('-'), "{}", rule);
            let mut mended = vec![with_flags(&agent, &[&rule]).0, agent.with_grant(&rule, NOW + 9).unwrap()];
            // In a file these two need a new exception, as their reasons say.
            if reason != Reason::Expired && !agent.is_registry(&host) {
                let item = NewEntry { item: format!("'{rule}'"), value: None, comment: None };
                let text = PolicyText::new(&text_of(&parts)).with_entries(&["agents", "a", "allow"], &[item]);
                mended.push(parse(&text.unwrap().to_string()).unwrap().agent(None).unwrap().clone());
            }
            for agent in mended {
                let permit = attempt(&agent);
                prop_assert!(permit.is_ok(), "{} {:?}", rule, permit);
                // Inspection would refuse ssh and Postgres. Only the file's own keys may ask for that.
                if [0, 2].contains(&at) && [22, 5432].contains(&port) && reason != Reason::Expired {
                    prop_assert_eq!(permit.unwrap().check(), Check::Address, "{}", rule);
                }
            }
        }
    }

    #[test]
    fn adding_a_key_that_limits_never_widens(parts in parts(), key in select(LIMITS)) {
        let on_agent = AGENT_LIMITS.iter().copied().map(Part::AgentKey).chain(SOURCES.iter().copied().map(Part::Source));
        let mut variants: Vec<_> = on_agent.map(|part| [&parts[..], &[part]].concat()).collect();
        for (at, part) in parts.iter().enumerate() {
            if let Part::Allow(rule) = part {
                variants.push([&parts[..at], &[Part::Allow(format!("{rule}{key}"))], &parts[at + 1..]].concat());
            }
        }
        let old = agent_of(&parts);
        for variant in variants {
            if let Ok(new) = policy_of(&variant) {
                prop_assert!(!is_wider(&old, new.agent(None).unwrap()), "{}", text_of(&variant));
            }
        }
    }

    #[test]
    fn a_grant_never_lowers_a_check_or_beats_a_denial(parts in parts(), host in select(PATTERNS)) {
        let agent = agent_of(&parts);
        let granted = agent.with_grant(&format!("{host}:22,443"), NOW + 9).unwrap_or(agent.clone());
        for (before, after) in verdicts(&agent).into_iter().zip(verdicts(&granted)) {
            match before {
                // A grant that is inspected on TCP 443 closes QUIC to that name, which would bypass inspection.
                Ok(_) if after.as_ref().is_err_and(|refusal| refusal.reason == Reason::Quic) => {}
                Ok(permit) => prop_assert!(after.is_ok_and(|after| after.check() >= permit.check())),
                Err(refusal) if refusal.reason == Reason::DenyRule => prop_assert!(after.is_err()),
                Err(_) => {}
            }
        }
    }

    #[test]
    fn a_name_resolves_exactly_when_it_has_a_port(parts in parts()) {
        let agent = agent_of(&parts);
        for host in NAMES.iter().map(|host| name(host)) {
            prop_assert_eq!(agent.lookup(&host, NOW).is_ok(), !agent.ports(&host, NOW).is_empty());
        }
    }

    #[test]
    fn a_change_that_lets_more_through_or_looks_at_less_is_said_to_widen(parts in parts()) {
        let whole = policy_of(&parts).unwrap();
        for at in 0..parts.len() {
            let Ok(less) = policy_of(&[&parts[..at], &parts[at + 1..]].concat()) else { continue };
            for (old, new) in [(&whole, &less), (&less, &whole)] {
                let changes = new.changes_from(old);
                let wider = is_wider(old.agent(None).unwrap(), new.agent(None).unwrap());
                let said = changes.iter().any(|change| change.effect == Effect::Widens);
                prop_assert!(!wider || said, "{:?}: {:?}", parts[at], changes);
            }
        }
    }

    #[test]
    fn no_minute_holds_more_calls_than_the_limit(demand in vec(0..9u64, 1..300), limit in 1..40u64) {
        let (mut window, mut totals) = (MinuteWindow::default(), vec![0]);
        for (second, wanted) in demand.iter().enumerate() {
            let calls = totals[second];
            totals.push((calls + wanted).min(window.ceiling(NOW + second as u64, calls, limit)));
            prop_assert!(totals[second + 1] - totals[second.saturating_sub(60)] <= limit);
        }
    }

    #[test]
    fn any_rule_text_is_read_or_refused_in_one_line(text in "[a-cé0-9:/*.,@\\[\\]%? \n-]{0,24}|https?://.{0,12}") {
        let overrides = Overrides { allow: vec![text.clone()], ..Overrides::default() };
        let errors = [Agent::empty("a").unwrap().with_overrides(&overrides).err(), text.parse::<Destination>().err()];
        prop_assert!(errors.iter().flatten().all(|error| !error.to_string().contains(char::is_control)));
    }
}
