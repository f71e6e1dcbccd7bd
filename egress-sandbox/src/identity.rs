//! Whom the command runs as, and how the sandbox becomes that user with nothing to spare.

use std::ffi::{CString, OsString};
use std::fs;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use nix::unistd::{Gid, Uid, User, getgrouplist, setgroups, setresgid, setresuid};

pub(crate) struct Identity {
    pub(crate) uid: Uid,
    pub(crate) gid: Gid,
    /// Whether the wrapper itself is root, and so needs no user namespace.
    pub(crate) from_root: bool,
    /// Set when the command is to be another user than the wrapper.
    groups: Option<Vec<Gid>>,
    pub(crate) environment: Vec<(&'static str, OsString)>,
}

impl Identity {
    pub(crate) fn choose(user: Option<&str>) -> Result<Self> {
        let from_root = Uid::effective().is_root();
        let caller = Self {
            uid: Uid::effective(),
            gid: Gid::effective(),
            from_root,
            groups: None,
            environment: Vec::new(),
        };
        let from_sudo = |name| std::env::var(name).ok()?.parse::<u32>().ok();
        let (uid, gid, account) = match (user, from_sudo("SUDO_UID")) {
            (Some(name), _) => {
                let account = match name.parse() {
                    Ok(number) => User::from_uid(Uid::from_raw(number))?,
                    Err(_) => User::from_name(name)?,
                };
                let account = account.with_context(|| format!("--user: there is no user `{name}`"))?;
                ensure!(from_root || account.uid == caller.uid, "only root may use --user");
                (account.uid, account.gid, Some(account))
            }
            (None, Some(uid)) if from_root => {
                let account = User::from_uid(Uid::from_raw(uid))?;
                let gid =
                    from_sudo("SUDO_GID").map(Gid::from_raw).or(account.as_ref().map(|account| account.gid));
                (Uid::from_raw(uid), gid.context("SUDO_UID is set without SUDO_GID")?, account)
            }
            (None, _) => return Ok(caller),
        };
        if uid == caller.uid {
            return Ok(caller);
        }
        let mut identity = Self { uid, gid, groups: Some(vec![gid]), ..caller };
        if let Some(User { name, dir, .. }) = account {
            identity.groups = Some(getgrouplist(&CString::new(name.as_str())?, gid)?);
            identity.environment =
                vec![("HOME", dir.into()), ("USER", name.clone().into()), ("LOGNAME", name.into())];
        }
        Ok(identity)
    }

    /// Runs `ask` so that `access(2)` answers for the command's user. It goes by the real ids, and the
    /// effective ones keep their privileges. For uid 0 it allows more than the command will be allowed.
    pub(crate) fn with_real_ids<T>(&self, ask: impl FnOnce() -> T) -> Result<T> {
        let Some(groups) = &self.groups else { return Ok(ask()) };
        let (uid, gid) = (Uid::effective(), Gid::effective());
        setgroups(groups)?;
        setresgid(self.gid, gid, gid)?;
        setresuid(self.uid, uid, uid)?;
        let answer = ask();
        setresuid(uid, uid, uid)?;
        setresgid(gid, gid, gid)?;
        Ok(answer)
    }

    /// Runs `work` with no more rights to files than the command will have.
    pub(crate) fn with_its_rights<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let Some(groups) = &self.groups else { return work() };
        let groups = Vec::from_iter(groups.iter().map(|group| group.as_raw()));
        egress_system::user::as_user(self.uid.as_raw(), self.gid.as_raw(), &groups, || Ok(work()))?
    }

    /// Has this process make files as the command's user, while it keeps the right to mount.
    pub(crate) fn use_its_file_ids(&self) -> Result<()> {
        if self.groups.is_some() {
            egress_system::user::use_file_ids(self.uid.as_raw(), self.gid.as_raw())?;
        }
        Ok(())
    }

    pub(crate) fn use_own_file_ids(&self) -> Result<()> {
        if self.groups.is_some() {
            egress_system::user::use_file_ids(Uid::effective().as_raw(), Gid::effective().as_raw())?;
        }
        Ok(())
    }

    /// Makes the caller the only user of a new user namespace.
    pub(crate) fn map_into_namespace(&self) -> Result<()> {
        let (uid, gid) = (self.uid, self.gid);
        for (file, line) in [
            ("setgroups", "deny".into()),
            ("uid_map", format!("{uid} {uid} 1")),
            ("gid_map", format!("{gid} {gid} 1")),
        ] {
            fs::write(format!("/proc/self/{file}"), line)
                .with_context(|| format!("writing {file} of a new user namespace (see `egress doctor`)"))?;
        }
        Ok(())
    }

    pub(crate) fn assume(&self) -> Result<()> {
        let ids = self.groups.as_deref().map(|groups| (self.uid, self.gid, groups));
        egress_system::user::drop_privileges(ids)?;
        // The command is the same user as init, and must not trace it or take its descriptors.
        prctl::set_dumpable(false).context("shielding the sandbox's first process")
    }
}
