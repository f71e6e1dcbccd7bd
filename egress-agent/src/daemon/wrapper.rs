//! The daemon's conversation with one `egress-run`, from when the helper has built its sandbox.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use egress_policy::{Action, Decision, Reason};
use egress_proto::{Reply, Request};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Daemon;
use crate::connection::Connection;
use crate::sandbox::Sandbox;

const MAX_REQUEST: usize = 64 << 10;
const FINISH_WITHIN: Duration = Duration::from_secs(120);

pub(super) fn serve(daemon: &'static Daemon, session: &str, connection: Connection) -> Result<()> {
    let sandbox = daemon.sandboxes.named(session).context("there is no such sandbox")?;
    let (first, init) = match daemon.serve(&sandbox, Vec::new(), true) {
        Ok(init) => (Reply::Ready, init),
        Err(error) => (Reply::Failed(format!("{error:#}")), None),
    };
    daemon.supervise(sandbox.clone(), init);
    converse(daemon, sandbox, Some(first), connection);
    Ok(())
}

pub(super) fn abandon(
    daemon: &'static Daemon,
    session: &str,
    status: Option<i32>,
    connection: Connection,
) -> Result<()> {
    let sandbox = daemon.sandboxes.named(session).context("there is no such sandbox")?;
    sandbox.status.send_replace(status.map(Some));
    daemon.supervise(sandbox.clone(), None);
    converse(daemon, sandbox, None, connection);
    Ok(())
}

pub(super) fn resume(daemon: &'static Daemon, session: &str, mut connection: Connection) {
    if let Some(sandbox) = daemon.sandboxes.named(session) {
        return converse(daemon, sandbox, None, connection);
    }
    // Its books are closed already.
    daemon.wrappers.spawn(async move {
        while let Ok(Ok(Some(request))) = timeout(FINISH_WITHIN, connection.receive(MAX_REQUEST)).await {
            if let Request::Finish { .. } = request {
                let _ = connection.send(&Reply::Done(Vec::new())).await;
                break;
            }
        }
        close(daemon, connection).await;
    });
}

fn converse(
    daemon: &'static Daemon,
    sandbox: Arc<Sandbox>,
    first: Option<Reply>,
    mut connection: Connection,
) {
    let (hold, is_replaced) = (sandbox.handover.hold(), CancellationToken::new());
    std::mem::replace(&mut *sandbox.conversation.lock(), is_replaced.clone()).cancel();
    daemon.wrappers.spawn(async move {
        tokio::select! {
            () = attend(&sandbox, first, &mut connection) => {}
            // A wrapper that does not read finds its connection closed.
            () = sandbox.handover.overdue() => {}
            () = is_replaced.cancelled() => {}
        }
        drop((hold, sandbox));
        close(daemon, connection).await;
    });
}

/// Passes notices on until the sandbox's books are closed, or another daemon has it.
async fn attend(sandbox: &Sandbox, mut first: Option<Reply>, connection: &mut Connection) {
    loop {
        let is_done = sandbox.ended.is_cancelled() && sandbox.status.borrow().is_some();
        let last = is_done
            .then(|| Reply::Done(Vec::new()))
            .or(sandbox.handover.has_begun().then_some(Reply::Reconnect));
        let is_over = last.is_some();
        for reply in first.take().into_iter().chain(sandbox.session.notices.take()).chain(last) {
            // A wrapper that has gone is noticed below.
            let _ = connection.send(&reply).await;
        }
        if is_over {
            return;
        }
        let has_spoken = sandbox.status.borrow().is_some();
        tokio::select! {
            () = sandbox.session.notices.arrived() => {}
            () = sandbox.handover.begun() => {}
            () = sandbox.ended.cancelled(), if has_spoken => {}
            request = connection.receive(MAX_REQUEST), if !has_spoken => match request {
                Ok(Some(Request::Appeared { path, advice })) => {
                    let attempt = Decision { event: Action::Write, path: Some(path), advice: Some(advice), ..Decision::default() };
                    sandbox.session.deny(attempt, Reason::ProtectedFile.into());
                }
                Ok(Some(Request::Finish { status })) => _ = sandbox.status.send_replace(Some(Some(status))),
                _ => _ = sandbox.status.send_replace(Some(None)),
            },
        }
    }
}

async fn close(daemon: &Daemon, connection: Connection) {
    if daemon.leaving.is_cancelled() {
        // The wrapper takes the end of the connection as the sign that nothing is left.
        std::mem::forget(connection);
    } else {
        daemon.closing.close(connection).await;
    }
}
