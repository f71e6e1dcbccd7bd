//! The daemon's conversation with a wrapper's relay: a connection for each flow to a listed Unix socket.

use std::sync::Arc;

use anyhow::Result;
use egress_proto::paths::UNIX_FLOWS_SOCKET;
use egress_proto::{MAX_UNIX_CONNECTIONS, MAX_UNIX_SENDERS, UnixFlow};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::connection::{Connection, Peer, accept};
use crate::sandbox::Sandbox;
use crate::threads::Threads;

const MAX_LINE: usize = 512;

pub(crate) fn serve(sandbox: &Arc<Sandbox>) -> Result<()> {
    let rules = sandbox.spec.unix_sockets.len();
    if rules == 0 {
        return Ok(());
    }
    let listener = UnixListener::from_std(egress_system::socket::listen(
        &sandbox.share().with_file_name(UNIX_FLOWS_SOCKET),
    )?)?;
    let permits = Arc::new(Semaphore::new(rules * (MAX_UNIX_CONNECTIONS + MAX_UNIX_SENDERS)));
    let threads = Threads::new(1);
    let (tasks, sandbox) = (&sandbox.tasks, sandbox.clone());
    tasks.spawn(async move {
        let accepting = async {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let relay = accept(&listener).await;
                sandbox.tasks.spawn(attend(sandbox.clone(), relay, threads.clone(), permit));
            }
        };
        // The relay opens flows even after the command has ended, and the wrapper reports that end only then.
        let mut status = sandbox.status.subscribe();
        tokio::select! {
            () = accepting => {}
            _ = status.wait_for(Option::is_some) => {}
            () = sandbox.ended.cancelled() => {}
        }
        threads.drop_aside(listener).await;
    });
    Ok(())
}

async fn attend(sandbox: Arc<Sandbox>, stream: UnixStream, threads: Threads, _permit: OwnedSemaphorePermit) {
    let Some(peer) = Peer::of(&stream).ok().filter(|peer| peer.uid == sandbox.spec.start.uid) else {
        return threads.drop_aside(stream).await;
    };
    let mut relay = Connection::new(stream, peer);
    sandbox.ended.run_until_cancelled(meter(&sandbox, &mut relay)).await;
    threads.close(relay).await;
}

/// Returns when the flow must end. The relay takes the end of the connection as the refusal.
async fn meter(sandbox: &Arc<Sandbox>, relay: &mut Connection) -> Option<()> {
    let UnixFlow::Open { rule, pid, process } = relay.receive(MAX_LINE).await.ok()?? else { return None };
    let flow = sandbox.session.open_unix(sandbox.spec.unix_sockets.get(rule)?, pid, process).ok()?;
    let metering = async {
        relay.send(&()).await.ok()?;
        loop {
            match relay.receive(MAX_LINE).await.ok()?? {
                UnixFlow::Spend(bytes) => {
                    flow.spend(bytes).ok()?;
                    relay.send(&()).await.ok()?;
                }
                UnixFlow::Received(bytes) => flow.received(bytes),
                UnixFlow::Failed(error) => flow.fail(error),
                UnixFlow::Open { .. } => return None,
            }
        }
    };
    tokio::select! {
        ended = metering => ended,
        _ = flow.revoked() => None,
    }
}
