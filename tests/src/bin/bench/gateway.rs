//! HTTPS through the gateway, at the depths `name` and `payload`, and through the peers of each.
//! One client makes one exchange at a time.

use egress_tests::Lab;
use egress_tests::load::{self, BULK_BYTES, Client, ORIGIN, Options, Target, Work, interleave};

use crate::proxies::{self, Proxy};
use crate::table::Bound::{self, AtLeast, AtMost};
use crate::table::Row;

const UPLOAD_BYTES: usize = 1_000_000;

struct Peer(&'static str, Proxy);

pub(crate) fn name(options: &Options) -> Vec<Row> {
    let lab = load::lab();
    let _origin = load::origin(&lab);
    let peers = [Peer("haproxy", proxies::haproxy_by_name(&lab)), Peer("squid", proxies::squid(&lab))];
    let works = [
        (Work::Request, AtMost(0.8), Some(AtMost(1.0))),
        (Work::Connect, AtMost(1.0), Some(AtMost(1.0))),
        (Work::Download, AtLeast(1.2), Some(AtLeast(1.0))),
    ];
    compare(&lab, options, "name", &peers, &works)
}

pub(crate) fn payload(options: &Options) -> Vec<Row> {
    let lab = load::lab();
    let _origin = load::origin(&lab);
    let peers =
        [Peer("haproxy", proxies::haproxy_terminating(&lab)), Peer("mitmproxy", proxies::mitmproxy(&lab))];
    let works = [
        (Work::Request, AtMost(1.0), Some(AtMost(0.2))),
        (Work::Connect, AtMost(1.0), None),
        (Work::Download, AtLeast(1.0), None),
        (Work::Upload(UPLOAD_BYTES), AtLeast(1.0), None),
    ];
    compare(&lab, options, "payload", &peers, &works)
}

/// Each work has a goal as a ratio to the first peer, and may have one for the second.
fn compare(
    lab: &Lab,
    options: &Options,
    check: &str,
    peers: &[Peer; 2],
    works: &[(Work, Bound, Option<Bound>)],
) -> Vec<Row> {
    let scan = if check == "payload" { ", scan: {max_payload: 2MB}" } else { "" };
    load::policy(lab, &[&format!("bot: {{allow: [{{host: {ORIGIN}, check: {check}}}]{scan}}}")]);
    let _daemon = lab.daemon();
    let (mut inside, mut outside) = (Client::of(lab, "bot"), Client::unconfined(lab));
    let origin = Target::https(ORIGIN);
    let targets = [&origin, &peers[0].1.target, &peers[1].1.target, &origin];

    let rows = works.iter().map(|(work, first_goal, second_goal)| {
        let (name, bytes) = match work {
            Work::Download => ("download of 16 MB", Some(BULK_BYTES)),
            Work::Upload(bytes) => ("upload of 1 MB of JSON", Some(*bytes)),
            Work::Connect => ("new connection and request", None),
            _ => ("kept-alive request", None),
        };
        let [ours, first, second, unconfined] = interleave(options.pick(9, 1), |contender| {
            let client = if contender == 0 { &mut inside } else { &mut outside };
            let micros =
                client.time(&work.clone().lasting(options.pick(200, 10)).to(targets[contender].clone()));
            bytes.map_or(micros, |bytes| bytes as f64 / micros)
        });
        Row::new(name, ours, if bytes.is_some() { "MB/s" } else { "µs" })
            .against(peers[0].0, first, *first_goal)
            .against(peers[1].0, second, *second_goal)
            .beside("unconfined", unconfined)
    });
    let rows = rows.collect();
    inside.finish();
    lab.audit().expect(&format!("decision=allow check={check} port=443"));
    rows
}
