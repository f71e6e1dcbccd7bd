//! Where records, alerts, counts and faults go.

use std::io;

use egress_audit::Event;
use egress_policy::Decision;
use egress_session::{Alert, Fault, Faults, Record};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::alerts::{Alerts, Metrics};
use crate::recorder::Recorder;

pub(crate) struct Outputs {
    pub(crate) recorder: Recorder,
    pub(crate) alerts: Alerts,
    pub(crate) metrics: Metrics,
    pub(crate) faults: Faults,
}

impl Record for Outputs {
    fn write(&self, event: &Event) -> io::Result<u64> {
        self.recorder.write(event)
    }

    fn write_or_keep(&self, event: Event) {
        self.recorder.write_or_keep(event);
    }

    fn with_reserve(&self, act: &mut dyn FnMut()) {
        let act = || self.recorder.with_reserve(act);
        // A request that spends the last of a budget gets here, and the other connections of its thread must go on.
        let is_on_a_worker =
            Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
        if is_on_a_worker { tokio::task::block_in_place(act) } else { act() }
    }

    fn count(&self, decision: &Decision) {
        self.metrics.count(decision);
    }

    fn alert(&self, alert: Alert) {
        self.alerts.raise(alert);
    }

    fn fault(&self, fault: Fault) {
        self.faults.report(fault);
    }
}
