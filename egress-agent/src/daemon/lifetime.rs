//! Puts a daemon together from what the last one left, and leaves things in order for the next.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use egress_audit::{Actor, Event};
use egress_gateway::{Inspection, Shared, Successor};
use egress_helper::protocol::Described;
use egress_proto::Guard;
use egress_session::{Fault, Faults, Services};
use egress_system::channel::Channel;
use egress_system::instance::Instance;
use egress_system::policy_file::LoadedPolicy;
use egress_system::record_queue::RecordQueue;
use egress_system::wall::Maps;
use egress_system::write_behind::Writer;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::fleet::Fleet;
use super::{Daemon, tick};
use crate::accounts::Accounts;
use crate::alerts::Alerts;
use crate::approvals::Approvals;
use crate::events::Events;
use crate::helper::Helper;
use crate::machine::ThisMachine;
use crate::outputs::Outputs;
use crate::recorder::Recorder;
use crate::sandbox::{Sandboxes, Surroundings};
use crate::threads::Threads;

/// How long alerts that are on their way get at a hand-over. The next daemon sends the others again.
const ALERTS_WITHIN: Duration = Duration::from_millis(200);
/// How long alerts and records get when the daemon ends.
const LAST_WORDS_WITHIN: Duration = Duration::from_secs(2);

impl Daemon {
    pub(super) fn open(
        instance: Instance,
        helper: Arc<Helper>,
        (policy, guard): (Option<Arc<LoadedPolicy>>, Guard),
        left: Vec<Described>,
        found: Vec<Fault>,
        descriptors: Vec<OwnedFd>,
    ) -> Result<&'static Daemon> {
        let (mut descriptors, faults) = (descriptors.into_iter(), Faults::default());
        found.into_iter().for_each(|fault| faults.report(fault));
        let (maps, ring) = Maps::open(&mut descriptors)?;
        let (memory, bell) =
            descriptors.next().zip(descriptors.next()).context("the record queue is missing")?;
        let outputs = Arc::new(Outputs {
            recorder: Recorder::new(RecordQueue::new(&memory, bell)?, helper.clone()),
            alerts: Alerts::start(&instance.state_dir, &faults)?,
            metrics: Default::default(),
            faults: faults.clone(),
            for_the_successor: Default::default(),
        });
        let (shared, sandboxes) = (Arc::new(Shared::new(&instance)), Arc::<Sandboxes>::default());
        let machine = Arc::new(ThisMachine::new(shared.host.clone(), helper.clone()));
        let all_sandboxes = Arc::<super::labels::AllSandboxes>::default();
        let services = Services {
            record: outputs.clone(),
            clock: machine.clone(),
            machine,
            sandboxes: all_sandboxes.clone(),
        };
        let approvals = Approvals::open(instance.approvals(), shared.host.clone(), &faults).into();
        let (save_now, save_is_due) = mpsc::sync_channel(1);
        let (leaving, wrappers, settings, changes) = Default::default();
        let daemon: &'static Daemon = Box::leak(Box::new(Daemon {
            inspection: Inspection::new(&instance, &faults),
            fleet: Fleet::new(&instance, &faults),
            accounts: Accounts::new(
                instance.clone(),
                maps.meters,
                services,
                faults,
                helper.clone(),
                save_now,
            ),
            events: Events::new(ring, sandboxes.clone()).into(),
            surroundings: Surroundings {
                instance: instance.clone(),
                maps: maps.into(),
                host: shared.host.clone(),
                helper: helper.clone(),
                writer: Writer::start()?,
                approvals,
            },
            policy_file: policy.as_ref().map(|policy| policy.source.file.clone()),
            policy: Default::default(),
            serving: true.into(),
            closing: Threads::new(32),
            instance,
            helper,
            guard,
            outputs,
            shared,
            sandboxes,
            leaving,
            wrappers,
            settings,
            changes,
        }));
        all_sandboxes.0.get_or_init(|| daemon);
        daemon.note_state("start", left.len());
        daemon.adopt_meters(&left)?;
        if let Some(policy) = policy {
            daemon.start_on(policy, Actor::root());
        }
        daemon.adopt(left, descriptors.next().map(Channel::from))?;
        daemon.check_ca_key();
        daemon.collect_faults();
        daemon.events.follow()?;
        tick::start(daemon, save_is_due)?;
        daemon.start_fleet()?;
        Ok(daemon)
    }

    /// Gives the next daemon all but the inspected connections, and goes on with those.
    pub(super) fn hand_over(&'static self, mailbox: &Channel) -> Result<()> {
        let runtime = Handle::current();
        // First all that can be done while traffic still flows.
        *self.serving.write() = false;
        self.settings.lock().exporter = None;
        runtime.block_on(self.outputs.alerts.flush(ALERTS_WITHIN));
        self.fill(mailbox);
        self.put_totals_on_record();
        self.inspection.stores.hand_over(&(self.helper.clone() as Arc<dyn Successor>));
        self.outputs.for_the_successor.get_or_init(Default::default);
        let metrics_server = self.settings.lock().metrics_server.take();
        runtime.block_on(async {
            self.outputs.alerts.flush(Duration::ZERO).await;
            if let Some(server) = metrics_server {
                server.abort();
                let _ = server.await;
            }
            self.outputs.alerts.stop().await;
        });
        self.note_state("stop", 0);
        Ok(self.drain_and_exit()?)
    }

    /// Leaves running sandboxes as a crash would, but with every total on record. With a mailbox, their listeners and
    /// the flows that are not inspected go on in the next daemon.
    pub(super) fn stop(&'static self, mailbox: Option<&Channel>) {
        if std::mem::replace(&mut *self.serving.write(), false) {
            mailbox.inspect(|mailbox| self.fill(mailbox));
            self.sandboxes.all().iter().for_each(|sandbox| sandbox.session.flows.close_carried());
            self.put_totals_on_record();
            self.return_leases();
            self.inspection.stores.sync();
            self.collect_faults();
            self.note_state("stop", 0);
        } else {
            self.cut_last_connections();
        }
        self.outputs.recorder.close();
    }

    pub(super) fn say_last_words(&self) {
        Handle::current().block_on(async {
            if self.sandboxes.is_empty() {
                // Wrappers are still being told that their sandboxes are done.
                self.wrappers.close();
                let _ = timeout(Duration::from_secs(1), self.wrappers.wait()).await;
            }
            if self.outputs.for_the_successor.get().is_none() {
                let exporter = self.settings.lock().exporter.take();
                let last_records = async {
                    if let Some(exporter) = exporter {
                        exporter.finish(LAST_WORDS_WITHIN).await;
                    }
                };
                tokio::join!(self.outputs.alerts.flush(LAST_WORDS_WITHIN), last_records);
            }
        });
    }

    fn fill(&self, mailbox: &Channel) {
        let sandboxes = self.sandboxes.all();
        sandboxes.iter().for_each(|sandbox| sandbox.begin_handover());
        let mut collecting = JoinSet::new();
        for sandbox in sandboxes {
            let successor = self.helper.clone();
            collecting.spawn(async move { (sandbox.hand_over(successor).await, sandbox) });
        }
        let collected = Handle::current().block_on(collecting.join_all());
        self.events.stop();
        for (items, sandbox) in collected {
            sandbox.session.hand_over();
            for (item, sockets) in items {
                let sockets: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
                if let Err(error) = mailbox.send(&(sandbox.id(), item), &sockets) {
                    tracing::warn!("a socket of sandbox {} was not handed over: {error}", sandbox.id());
                }
            }
        }
    }

    fn put_totals_on_record(&self) {
        self.events.stop();
        for sandbox in self.sandboxes.all() {
            sandbox.session.verdicts.flush_denials(true);
            sandbox.close_notes();
        }
        self.release_leases();
        self.accounts.save();
        let _ = self.surroundings.approvals.save();
        self.collect_faults();
    }

    fn note_state(&self, state: &str, adopted: usize) {
        let version = env!("CARGO_PKG_VERSION").into();
        self.outputs.recorder.write_or_keep(Event::Daemon {
            state: state.into(),
            version,
            adopted: adopted as u32,
        });
    }
}
