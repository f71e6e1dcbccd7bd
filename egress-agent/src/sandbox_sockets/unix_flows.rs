//! The daemon's conversation with a wrapper's relay: a connection for each flow to a listed Unix socket.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::Result;
use egress_proto::{MAX_UNIX_CONNECTIONS, MAX_UNIX_SENDERS, UnixFlow};
use egress_session::Flow;
use tokio::net::UnixListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::connection::{Connection, accept};
use crate::sandbox::{Item, Sandbox};
use crate::threads::Threads;

const MAX_LINE: usize = 512;

/// `resumed` has the connections that the last daemon had, each with its flow if that was admitted.
pub(crate) fn serve(
    sandbox: &Arc<Sandbox>,
    listener: Option<OwnedFd>,
    resumed: Vec<(Connection, Option<Flow>)>,
) -> Result<()> {
    let permits =
        Arc::new(Semaphore::new(sandbox.spec.unix_sockets.len() * (MAX_UNIX_CONNECTIONS + MAX_UNIX_SENDERS)));
    let threads = Threads::new(1);
    for (relay, flow) in resumed {
        attend(sandbox, relay, flow, threads.clone(), permits.clone().try_acquire_owned().ok());
    }
    let Some(listener) = listener else { return Ok(()) };
    let (listener, hold) = (UnixListener::from_std(listener.into())?, sandbox.handover.hold());
    let (tasks, sandbox) = (&sandbox.tasks, sandbox.clone());
    tasks.spawn(async move {
        let accepting = async {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let stream = accept(&listener).await;
                if stream.peer_cred().is_ok_and(|peer| peer.uid() == sandbox.spec.start.uid) {
                    attend(&sandbox, Connection::new(stream, Vec::new()), None, threads.clone(), Some(permit));
                } else {
                    let threads = threads.clone();
                    tokio::spawn(async move { (threads.drop_aside(stream).await, permit) });
                }
            }
        };
        // The relay opens flows even after the command has ended, and the wrapper reports that end only then.
        let mut status = sandbox.status.subscribe();
        tokio::select! {
            () = accepting => {}
            _ = status.wait_for(Option::is_some) => {}
            () = sandbox.ended.cancelled() => {}
            () = sandbox.handover.begun() => {
                sandbox.handover.add(Item::UnixFlowsListener, Vec::from_iter(listener.as_fd().try_clone_to_owned()));
            }
        }
        drop(hold);
        threads.drop_aside(listener).await;
    });
    Ok(())
}

fn attend(
    sandbox: &Arc<Sandbox>,
    mut relay: Connection,
    mut flow: Option<Flow>,
    threads: Threads,
    permit: Option<OwnedSemaphorePermit>,
) {
    let (tasks, hold, sandbox) = (&sandbox.tasks, sandbox.handover.hold(), sandbox.clone());
    tasks.spawn(async move {
        let is_handed_over = tokio::select! {
            metered = meter(&sandbox, &mut relay, &mut flow) => metered.is_some(),
            () = sandbox.ended.cancelled() => false,
            () = sandbox.handover.overdue() => false,
        };
        // A flow that is over is not handed on, and its relay sees the connection end.
        let goes_on = is_handed_over
            .then(|| flow.as_ref().map_or(Some(None), |flow| flow.hand_over().map(Some)))
            .flatten();
        match goes_on.zip(relay.hand_over().ok()) {
            Some((flow, (socket, read))) => sandbox.handover.add(Item::UnixFlow { flow, read }, vec![socket]),
            None => {
                drop((flow, hold));
                threads.close(relay).await;
            }
        }
        drop(permit);
    });
}

/// `None` when the flow must end, which the relay takes as the refusal. `Some` at a hand-over, between two messages.
async fn meter(sandbox: &Sandbox, relay: &mut Connection, flow: &mut Option<Flow>) -> Option<()> {
    loop {
        let message = tokio::select! {
            biased;
            () = sandbox.handover.begun() => return Some(()),
            Some(_) = async { Some(flow.as_ref()?.revoked().await) } => return None,
            message = relay.receive(MAX_LINE) => message.ok()??,
        };
        match (message, &*flow) {
            (UnixFlow::Open { rule, pid, process }, None) => {
                *flow =
                    Some(sandbox.session.open_unix(sandbox.spec.unix_sockets.get(rule)?, pid, process).ok()?);
                relay.send(&()).await.ok()?;
            }
            (UnixFlow::Spend(bytes), Some(flow)) => {
                flow.spend(bytes).ok()?;
                relay.send(&()).await.ok()?;
            }
            (UnixFlow::Received(bytes), Some(flow)) => flow.received(bytes),
            (UnixFlow::Failed(error), Some(flow)) => flow.fail(error),
            _ => return None,
        }
    }
}
