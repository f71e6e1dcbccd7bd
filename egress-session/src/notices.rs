//! What waits to be told to a sandbox's wrapper. A wrapper that does not read holds nothing up.

use std::collections::VecDeque;

use egress_policy::{Decision, Outcome, Reason};
use egress_proto::Reply;
use parking_lot::Mutex;
use tokio::sync::Notify;

const MAX_WAITING: usize = 256;

#[derive(Default)]
pub struct Notices {
    waiting: Mutex<Waiting>,
    arrived: Notify,
    last_said: Mutex<Option<String>>,
}

#[derive(Default)]
struct Waiting {
    replies: VecDeque<Reply>,
    /// Denials that did not fit, and those of observe mode. The wrapper's summary still counts them.
    dropped: [u64; 2],
}

impl Notices {
    pub fn push(&self, reply: Reply) {
        let mut waiting = self.waiting.lock();
        match reply {
            Reply::Denied(decision) if waiting.replies.len() >= MAX_WAITING => {
                waiting.dropped[usize::from(decision.decision == Outcome::WouldDeny)] +=
                    decision.count.unwrap_or(1);
            }
            _ if waiting.replies.len() >= 2 * MAX_WAITING => {}
            reply => waiting.replies.push_back(reply),
        }
        self.arrived.notify_one();
    }

    /// A note, unless it is the same as the last one that was given this way.
    pub fn say_once(&self, text: String) {
        if self.last_said.lock().replace(text.clone()).is_none_or(|last| last != text) {
            self.push(Reply::Note(text));
        }
    }

    pub fn take(&self) -> Vec<Reply> {
        let Waiting { replies, dropped } = std::mem::take(&mut *self.waiting.lock());
        let floods =
            [Outcome::Deny, Outcome::WouldDeny].into_iter().zip(dropped).filter(|(_, count)| *count > 0);
        let flood = |(decision, count)| Decision {
            decision,
            reason: Some(Reason::Flood),
            count: Some(count),
            ..Decision::default()
        };
        replies.into_iter().chain(floods.map(|counted| Reply::Denied(Box::new(flood(counted))))).collect()
    }

    pub async fn arrived(&self) {
        self.arrived.notified().await;
    }
}
