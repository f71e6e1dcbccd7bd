//! Hands each notice to the outboxes, and sees that none is lost when the receivers change.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use egress_policy::{AlertEvent, AlertFormat};
use egress_session::Faults;
use jiff::{SignedDuration, Timestamp};

use super::notice::Notice;
use super::outbox::Outbox;
use super::queue::Queue;
use super::targets::Targets;

/// Alertmanager forgets its alerts when it restarts, and expects those that still fire to be sent again.
const REPEAT_FREEZES: Duration = Duration::from_secs(60);
/// How long alerts wait for a new receiver once their own is gone.
const KEEP_UNCLAIMED: SignedDuration = SignedDuration::from_hours(7 * 24);
const FREEZES: &str = "freezes.json";
const EARLY: &str = "early.json";

pub(super) struct Receivers {
    folder: PathBuf,
    faults: Faults,
    outboxes: Vec<Arc<Outbox>>,
    /// Pages from before the first policy, which its receivers get.
    early: Option<Queue>,
    /// The latest freeze or thaw of each agent.
    freezes: Queue,
    repeated: Instant,
}

impl Receivers {
    pub(super) fn new(folder: PathBuf, faults: Faults) -> Self {
        let [early, freezes] = [EARLY, FREEZES].map(|name| Queue::open(folder.join(name), &faults));
        Self { folder, faults, outboxes: Vec::new(), early: Some(early), freezes, repeated: Instant::now() }
    }

    /// A receiver that stays keeps its queue. That of one which is gone passes to those that are new.
    pub(super) fn replace(&mut self, Targets(targets): Targets) {
        let ids = Vec::from_iter(targets.iter().map(|target| target.id.clone()));
        let mut old = std::mem::take(&mut self.outboxes);
        for target in targets {
            let outbox = match old.iter().position(|outbox| outbox.target().id == target.id) {
                Some(index) => old.swap_remove(index).retarget(target),
                None => {
                    let queue = Queue::open(self.folder.join(format!("{}.json", target.id)), &self.faults);
                    Outbox::start(target, queue)
                }
            };
            outbox.edit(|queue| queue.receivers = ids.clone());
            self.outboxes.push(outbox);
        }
        let mut unclaimed = Vec::from_iter(old.iter().map(|outbox| outbox.close()));
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let is_open = [FREEZES, EARLY].iter().any(|name| file.ends_with(name))
                || ids.iter().any(|id| file.file_stem().is_some_and(|stem| stem == id.as_str()))
                || unclaimed.iter().any(|queue| queue.file == file);
            if !is_open && file.extension().is_some_and(|extension| extension == "json") {
                unclaimed.push(Queue::open(file, &self.faults));
            }
        }
        unclaimed.into_iter().for_each(|queue| self.hand_on(queue));
        if let Some(mut early) = self.early.take() {
            self.outboxes.iter().for_each(|outbox| outbox.push(early.alerts.make_contiguous()));
            early.alerts.clear();
            early.save();
        }
        self.send_freezes_again();
    }

    pub(super) fn push(&mut self, notices: &[Notice]) {
        for notice in notices.iter().filter(|notice| notice.frozen_or_thawed().is_some()) {
            self.freezes.alerts.retain(|last| {
                let is_needed = last.event == AlertEvent::Freeze || is_recent(last);
                is_needed && last.frozen_or_thawed() != notice.frozen_or_thawed()
            });
            self.freezes.extend([notice.clone()]);
            self.freezes.save();
        }
        if let Some(early) = &mut self.early {
            early.extend(notices.iter().filter(|notice| notice.is_page()).cloned());
        }
        self.outboxes.iter().for_each(|outbox| outbox.push(notices));
    }

    /// Call it every few seconds.
    pub(super) fn repeat_freezes(&mut self, now: Instant) {
        if now.saturating_duration_since(self.repeated) >= REPEAT_FREEZES {
            self.repeated = now;
            self.send_freezes_again();
        }
    }

    /// Prepares for the daemon's end. The future waits until each outbox is empty or has failed.
    pub(super) fn flush(&mut self) -> impl Future<Output = ()> + use<> {
        // A daemon with no policy can end a freeze that an earlier one paged for.
        if let Some(early) = &mut self.early {
            early.alerts.retain(|notice| notice.event == AlertEvent::Thaw && is_recent(notice));
            early.alerts.retain(|thaw| self.freezes.alerts.iter().any(|last| last.id == thaw.id));
            early.save();
        }
        let outboxes = self.outboxes.clone();
        async move {
            for outbox in outboxes {
                outbox.settled().await;
            }
        }
    }

    fn hand_on(&self, mut queue: Queue) {
        let before = queue.alerts.len();
        queue.alerts.retain(is_recent);
        if queue.alerts.len() < before {
            tracing::warn!("{} alerts are dropped: their receiver is long gone", before - queue.alerts.len());
        }
        // A freeze that has ended meanwhile must not open an incident for good.
        let ends_one = |thaw: &&Notice| {
            thaw.event == AlertEvent::Thaw
                && queue.alerts.iter().any(|queued| queued.frozen_or_thawed() == thaw.frozen_or_thawed())
        };
        queue.extend(Vec::from_iter(self.freezes.alerts.iter().filter(ends_one).cloned()));
        let is_new = |outbox: &&Arc<Outbox>| !queue.receivers.contains(&outbox.target().id);
        let heirs = Vec::from_iter(self.outboxes.iter().filter(is_new));
        heirs.iter().for_each(|heir| heir.push(queue.alerts.make_contiguous()));
        queue.alerts.retain(|notice| !heirs.iter().any(|heir| heir.target().wants(notice.event)));
        queue.save();
    }

    fn send_freezes_again(&self) {
        let firing = self.freezes.alerts.iter().filter(|notice| notice.event == AlertEvent::Freeze);
        let firing = Vec::from_iter(firing.cloned());
        for outbox in
            self.outboxes.iter().filter(|outbox| outbox.target().format == AlertFormat::Alertmanager)
        {
            outbox.push(&firing);
        }
    }
}

fn is_recent(notice: &Notice) -> bool {
    Timestamp::now().duration_since(notice.time) < KEEP_UNCLAIMED
}
