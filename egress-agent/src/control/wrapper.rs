//! The daemon's conversation with one `egress-run`.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use egress_proto::{Plan, Reply, Request, Start};
use tokio::time::timeout;

use crate::connection::Connection;
use crate::daemon::Daemon;
use crate::sandbox::Sandbox;
use crate::threads::Threads;

/// The longest request of a user other than root.
pub(super) const MAX_REQUEST: usize = 64 << 10;
const SET_UP: Duration = Duration::from_secs(120);

pub(super) async fn start(
    daemon: &'static Daemon,
    connection: &mut Connection,
    start: Start,
    threads: &Threads,
) -> Result<()> {
    let peer = connection.peer.clone();
    // A daemon that is leaving says nothing, and the wrapper starts another.
    let Some((sandbox, plan)) = threads.run(move || daemon.start(&peer, start)).await?? else {
        return Ok(());
    };
    match timeout(SET_UP, confine(daemon, &sandbox, connection, plan, threads))
        .await
        .context("the wrapper took too long")
        .flatten()
    {
        Ok(init) => {
            let _ = connection.send(&Reply::Ready).await;
            daemon.supervise(sandbox.clone(), Some(init));
        }
        Err(error) => {
            let _ = connection.send(&Reply::Failed(format!("{error:#}"))).await;
            daemon.supervise(sandbox.clone(), None);
        }
    }
    attend(&sandbox, connection).await
}

pub(super) async fn resume(daemon: &'static Daemon, connection: &mut Connection, id: &str) -> Result<()> {
    let Some(sandbox) = daemon.sandboxes.named(id) else {
        // Its books are closed already.
        timeout(SET_UP, connection.receive::<Request>(MAX_REQUEST)).await??;
        return Ok(connection.send(&Reply::Done(Vec::new())).await?);
    };
    ensure!(sandbox.spec.wrapper == connection.peer.pid, "that is another wrapper's sandbox");
    attend(&sandbox, connection).await
}

async fn confine(
    daemon: &'static Daemon,
    sandbox: &Arc<Sandbox>,
    connection: &mut Connection,
    plan: Plan,
    threads: &Threads,
) -> Result<OwnedFd> {
    connection.send(&Reply::Plan(plan)).await?;
    match connection.receive(MAX_REQUEST).await? {
        Some(Request::Confine) => {}
        Some(Request::Finish { status }) => {
            sandbox.status.send_replace(Some(Some(status)));
            bail!("the sandbox could not be built");
        }
        _ => bail!("expected a process to confine"),
    }
    let (sandbox, init) =
        (sandbox.clone(), connection.take_descriptor().context("no process came with the request")?);
    threads.run(move || daemon.confine(&sandbox, &init).map(|()| init)).await?
}

/// Passes notices on until the sandbox's books are closed.
async fn attend(sandbox: &Sandbox, connection: &mut Connection) -> Result<()> {
    loop {
        let done = sandbox.ended.is_cancelled() && sandbox.status.borrow().is_some();
        let last = done.then(|| Reply::Done(Vec::new()));
        for reply in sandbox.session.notices.take().into_iter().chain(last) {
            // A wrapper that has gone is noticed below.
            let _ = connection.send(&reply).await;
        }
        if done {
            return Ok(());
        }
        let has_spoken = sandbox.status.borrow().is_some();
        tokio::select! {
            () = sandbox.session.notices.arrived() => {}
            () = sandbox.ended.cancelled(), if has_spoken => {}
            request = connection.receive(MAX_REQUEST), if !has_spoken => {
                let status = if let Ok(Some(Request::Finish { status })) = request { Some(status) } else { None };
                sandbox.status.send_replace(Some(status));
            }
        }
    }
}
