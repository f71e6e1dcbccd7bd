//! Taking over the sandboxes of the last daemon.

use std::fs;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use egress_system::cgroup::Cgroup;
use egress_system::instance::Instance;
use egress_system::policy_file;
use egress_system::process::{NetworkNamespace, pidfd_open};

use super::Daemon;
use crate::sandbox::{Sandbox, Spec};

/// The sandboxes that the last daemon had, and that are described whole.
pub(super) fn left_behind(instance: &Instance) -> Result<Vec<Spec>> {
    let folders = fs::read_dir(instance.sandboxes()).context("listing the last daemon's sandboxes")?;
    Ok(folders.flatten().filter_map(|folder| Spec::read(&folder.path())).collect())
}

impl Daemon {
    /// Comes before anything else opens an account, which would take any meter that looks free.
    pub(super) fn adopt_meters(&self, left: &[Spec]) -> Result<()> {
        left.iter().try_for_each(|spec| {
            self.accounts.with_meter(&spec.agent, self.kernel.adopted.then_some(spec.meter)).map(drop)
        })
    }

    /// Takes over the sandboxes that the last daemon left, and closes the books of those that have ended.
    pub(super) fn adopt(&'static self, left: Vec<Spec>) -> Result<()> {
        self.remove_strays(&left);
        let mut grants: Vec<_> = self.kernel.grants.keys().collect();
        for spec in left {
            let account = self.accounts.get(&spec.agent)?;
            let brought = spec
                .start
                .policy
                .clone()
                .and_then(|policy| policy_file::load(policy, &self.instance.state_dir).ok());
            let brought = brought.map(Arc::new);
            let rules = self.rules_or_none(&spec, brought.as_deref(), &account)?;
            let sandbox = Sandbox::new(&self.instance, &self.kernel, spec, brought, account, rules)?;
            sandbox
                .session
                .adopt(grants.extract_if(.., |key| key.sandbox == sandbox.spec.kernel_id).collect());
            self.sandboxes.insert(sandbox);
        }
        grants.iter().for_each(|stray| self.kernel.grants.remove(stray));
        // Before the rules are applied, so that flows which began meanwhile can be revoked too.
        self.events.read_all_waiting();
        for sandbox in self.sandboxes.all() {
            let init = self
                .resume(&sandbox)
                .inspect_err(|error| tracing::info!("sandbox {} is over: {error:#}", sandbox.id()));
            if init.is_ok() || sandbox.spec.lost {
                self.announce_cut(&sandbox);
            }
            if let (Some(brought), Ok(_)) = (&sandbox.brought, &init)
                && let Err(error) = self.use_brought_settings(brought)
            {
                self.fault(Some(&sandbox.spec.agent), Some(&brought.source.file), format!("{error:#}"));
            }
            self.supervise(sandbox, init.ok());
        }
        Ok(())
    }

    /// Removes each folder that is of no sandbox. Most never got a cgroup; one that has a cgroup, but is not in
    /// these kernel maps, cannot be cut off, and is ended.
    fn remove_strays(&self, left: &[Spec]) {
        for folder in fs::read_dir(self.instance.sandboxes()).into_iter().flatten().flatten() {
            if left.iter().any(|spec| folder.file_name() == *spec.session) {
                continue;
            }
            for (session, cgroup) in Cgroup::sandboxes() {
                if folder.file_name() == *session && cgroup.kill().is_ok() {
                    let message =
                        format!("sandbox {session} was ended, as nothing describes it; start it again");
                    self.fault(None, Some(&folder.path()), message);
                }
            }
            let _ = fs::remove_dir_all(folder.path()).or_else(|_| fs::remove_file(folder.path()));
        }
    }

    /// Returns the first process, if the sandbox still runs behind this kernel's wall.
    fn resume(&self, sandbox: &Arc<Sandbox>) -> Result<OwnedFd> {
        let (slot, spec) = (sandbox.wall.slot, &sandbox.spec);
        ensure!(slot.id.load(SeqCst) == u64::from(spec.kernel_id), "the kernel does not know it");
        let pid = slot.init_pid.load(SeqCst) as u32;
        let init = pidfd_open(pid).context("its first process is gone")?;
        ensure!(spec.cgroup.contains(&Cgroup::of(pid)?), "its first process is gone");
        slot.meter.store(self.accounts.with_meter(&spec.agent, None)?.1 as u64, SeqCst);
        sandbox.make_folders()?;
        self.serve(sandbox, NetworkNamespace::of(pid)?)?;
        Ok(init)
    }
}
