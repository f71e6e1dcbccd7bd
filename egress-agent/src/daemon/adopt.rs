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

use super::session::{Rules, Spec};
use super::{Daemon, Session};

/// The sandboxes that the last daemon had, and that are described whole.
pub(super) fn left_behind(instance: &Instance) -> Result<Vec<Spec>> {
    let folders = fs::read_dir(instance.sandboxes()).context("listing the last daemon's sandboxes")?;
    Ok(folders.flatten().filter_map(|folder| Spec::read(&folder.path())).collect())
}

impl Daemon {
    /// Comes before anything else opens an account, which would take any meter that looks free.
    pub(super) fn adopt_meters(&self, left: &[Spec]) -> Result<()> {
        left.iter().try_for_each(|spec| {
            self.account_at(&spec.agent, self.kernel.adopted.then_some(spec.meter)).map(drop)
        })
    }

    /// Takes over the sandboxes that the last daemon left, and closes the books of those that have ended.
    pub(super) fn adopt(&'static self, left: Vec<Spec>) -> Result<()> {
        self.remove_strays(&left);
        let mut grants: Vec<_> = self.kernel.grants.keys().collect();
        for spec in left {
            let account = self.account(&spec.agent)?;
            let brought = spec
                .start
                .policy
                .clone()
                .and_then(|policy| policy_file::load(policy, &self.instance.state_dir).ok());
            let brought = brought.map(Arc::new);
            let rules = Rules::of_or_none(self, &spec, brought.as_deref(), &account)?;
            let session = Session::new(self, spec, brought, account, rules)?;
            session.recall(grants.extract_if(.., |key| key.sandbox == session.spec.kernel_id).collect());
            self.sessions.write().insert(session.spec.kernel_id, session);
        }
        grants.iter().for_each(|stray| self.kernel.grants.remove(stray));
        // Before the rules are applied, so that flows which began meanwhile can be revoked too.
        self.read_waiting_events();
        for session in self.sessions() {
            let init = session
                .resume()
                .inspect_err(|error| tracing::info!("sandbox {} is over: {error:#}", session.id));
            if init.is_ok() || session.spec.lost {
                session.announce_cut();
            }
            if let (Some(brought), Ok(_)) = (&session.brought, &init)
                && let Err(error) = self.use_brought_settings(brought)
            {
                self.fault(Some(&session.spec.agent), Some(&brought.source.file), format!("{error:#}"));
            }
            session.supervise(init.ok());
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
}

impl Session {
    /// Returns the first process, if the sandbox still runs behind this kernel's wall.
    fn resume(self: &Arc<Self>) -> Result<OwnedFd> {
        ensure!(self.slot.id.load(SeqCst) == u64::from(self.spec.kernel_id), "the kernel does not know it");
        let pid = self.slot.init_pid.load(SeqCst) as u32;
        let init = pidfd_open(pid).context("its first process is gone")?;
        ensure!(self.spec.cgroup.contains(&Cgroup::of(pid)?), "its first process is gone");
        self.slot.meter.store(self.account.index as u64, SeqCst);
        self.make_folders()?;
        self.serve(NetworkNamespace::of(pid)?)?;
        Ok(init)
    }
}
