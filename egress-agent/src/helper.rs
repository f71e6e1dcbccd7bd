//! The daemon's way to the helper, which does for it whatever takes root.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use egress_audit::Record;
use egress_content::scan::secret_kinds;
use egress_gateway::{News, Successor};
use egress_helper::protocol::{Call, Need};
use egress_policy::PolicyError;
use egress_proto::{Owner, PolicyFile};
use egress_system::channel::{Channel, Door};
use egress_system::policy_file::{self, Broker, FileAccess, LoadedPolicy};
use serde::de::DeserializeOwned;
use tokio::runtime::{Handle, RuntimeFlavor};

/// A helper that is being upgraded drops the calls that it has begun, and the new one takes the next.
const ATTEMPTS: usize = 3;

pub(crate) struct Helper(pub(crate) Door);

impl Helper {
    pub(crate) fn ask<T: DeserializeOwned>(&self, call: &Call) -> io::Result<T> {
        self.call(call).map(|(answer, _)| answer)
    }

    pub(crate) fn call<T: DeserializeOwned>(&self, call: &Call) -> io::Result<(T, Vec<OwnedFd>)> {
        self.converse(call, |channel| channel.outcome()?.map_err(io::Error::other))
    }

    pub(crate) fn need<T: DeserializeOwned>(
        &self,
        session: &str,
        need: Need,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        self.call(&Call::Sandbox { session: session.into(), need })
    }

    /// The files that the policy names are opened through the helper.
    pub(crate) fn load(self: &Arc<Self>, source: PolicyFile) -> Result<Arc<LoadedPolicy>, PolicyError> {
        let files = FileAccess::through(&source, self.clone());
        policy_file::load(source, files, &secret_kinds()).map(Arc::new)
    }

    /// Folds an agent's records into a copy of `start`.
    pub(crate) fn fold_history<T: Clone>(
        &self,
        agent: &str,
        today: bool,
        start: T,
        each: impl Fn(&mut T, &Record),
    ) -> io::Result<T> {
        self.converse(&Call::History { agent: agent.into(), today }, |channel| {
            channel.outcome::<()>()?.map_err(io::Error::other)?;
            let mut folded = start.clone();
            while let Some(line) = channel.receive::<Option<String>>()?.0 {
                Record::parse(&line).inspect(|record| each(&mut folded, record));
            }
            Ok(folded)
        })
    }

    /// The room that is reserved on the disk is free for as long as the channel is kept.
    pub(crate) fn borrow_reserve(&self) -> io::Result<Channel> {
        self.converse(&Call::Reserve, |channel| channel.outcome::<()>().map(|_| channel))
    }

    fn converse<T>(&self, call: &Call, talk: impl Fn(Channel) -> io::Result<T>) -> io::Result<T> {
        let attempt = || {
            let channel = self.0.call()?;
            channel.send(call, &[])?;
            talk(channel)
        };
        let was_dropped = |error: &io::Error| {
            matches!(
                error.kind(),
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
            )
        };
        blocking(|| {
            (1..ATTEMPTS).fold(attempt(), |outcome, _| {
                if outcome.as_ref().is_err_and(was_dropped) { attempt() } else { outcome }
            })
        })
    }
}

impl Broker for Helper {
    fn open(&self, policy: &Path, owner: &Owner, file: &Path) -> io::Result<File> {
        let ((), mut opened) =
            self.call(&Call::Open { policy: policy.into(), owner: owner.clone(), file: file.into() })?;
        opened.pop().map(File::from).ok_or_else(|| io::Error::other("no descriptor came"))
    }

    fn host_roots(&self) -> io::Result<Vec<Vec<u8>>> {
        let roots: Vec<String> = self.ask(&Call::HostRoots)?;
        roots.iter().map(|root| BASE64_STANDARD.decode(root).map_err(io::Error::other)).collect()
    }
}

impl Successor for Helper {
    fn tell(&self, news: &News) -> io::Result<()> {
        self.converse(&Call::Successor, |channel| {
            channel.send(news, &[])?;
            channel.outcome::<()>()?.map(drop).map_err(io::Error::other)
        })
    }
}

/// On an async worker, this first hands the worker's other tasks to another thread.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    let has_workers =
        Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    if has_workers { tokio::task::block_in_place(work) } else { work() }
}
