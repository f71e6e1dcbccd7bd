//! The request body that each kind of receiver expects.

use egress_policy::{AlertEvent, AlertFormat};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::notice::{Notice, Severity};

/// PagerDuty's limit on a summary.
const MAX_SUMMARY: usize = 1024;
/// Alertmanager resolves an alert that has no end within minutes; a freeze should last until its thaw.
const FREEZE_LASTS: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A thaw is dated back by this much. One that ends in Alertmanager's future is merged into the freeze, whose
/// later end then wins.
pub(super) const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(10);

pub(super) fn body(format: AlertFormat, notice: &Notice, routing_key: Option<&str>) -> Value {
    match format {
        AlertFormat::Json => json!(notice),
        AlertFormat::Slack => slack(notice),
        AlertFormat::Pagerduty => pagerduty(notice, routing_key),
        AlertFormat::Alertmanager => alertmanager(notice),
    }
}

fn slack(notice: &Notice) -> Value {
    let text = format!("egress on {}: {}", notice.source, notice.lines().join("\n"));
    json!({
        "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        "mrkdwn": false,
        "unfurl_links": false,
        "unfurl_media": false,
    })
}

fn pagerduty(notice: &Notice, routing_key: Option<&str>) -> Value {
    let mut labels = labels(notice);
    // One incident for each agent and reason: a hundred denied names should not page a hundred times.
    labels.remove("destination");
    let dedup_key = format!("egress-{}", hex::encode(&Sha256::digest(json!(labels).to_string())[..16]));
    if notice.event == AlertEvent::Thaw {
        return json!({"routing_key": routing_key, "event_action": "resolve", "dedup_key": dedup_key});
    }
    json!({
        "routing_key": routing_key,
        "event_action": "trigger",
        "dedup_key": dedup_key,
        "client": "egress",
        "payload": {
            "summary": notice.summary[..notice.summary.floor_char_boundary(MAX_SUMMARY)],
            "source": notice.source,
            "severity": notice.severity,
            "timestamp": notice.time,
            "component": notice.text("agent").unwrap_or("egress-agent"),
            "class": notice.event,
            "custom_details": notice,
        },
    })
}

fn alertmanager(notice: &Notice) -> Value {
    let mut alert = json!({
        "labels": labels(notice),
        "annotations": {"summary": notice.summary, "description": notice.lines().join("\n")},
        "startsAt": notice.time,
    });
    match notice.event {
        AlertEvent::Freeze => alert["endsAt"] = json!(Timestamp::now() + FREEZE_LASTS),
        AlertEvent::Thaw => {
            let end = json!(notice.time - CLOCK_SKEW);
            (alert["startsAt"], alert["endsAt"]) = (end.clone(), end);
        }
        _ => {}
    }
    json!([alert])
}

/// What makes two notices the same incident. A thaw has its freeze's labels, and so resolves it.
fn labels(notice: &Notice) -> Map<String, Value> {
    let (name, severity) = match notice.event {
        AlertEvent::Deny => ("EgressDenied", notice.severity),
        AlertEvent::Budget => ("EgressBudget", notice.severity),
        AlertEvent::Freeze | AlertEvent::Thaw => ("EgressFrozen", Severity::Critical),
        AlertEvent::Checkpoint => ("EgressCheckpoint", notice.severity),
        AlertEvent::Fault => ("EgressFault", notice.severity),
    };
    let labels = [
        ("alertname", Some(name)),
        ("instance", Some(notice.source.as_str())),
        ("agent", notice.text("agent")),
        ("reason", notice.text("reason")),
        ("destination", ["host", "ip", "tool"].into_iter().find_map(|detail| notice.text(detail))),
        ("limit", notice.text("limit").filter(|_| notice.event == AlertEvent::Budget)),
    ];
    let present = labels.into_iter().filter_map(|(label, value)| Some((label.to_owned(), json!(value?))));
    present.chain([("severity".to_owned(), json!(severity))]).collect()
}
