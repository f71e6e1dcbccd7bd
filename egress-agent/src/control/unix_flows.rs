//! The daemon's conversation with a wrapper's relay: a connection for each flow to a listed Unix socket.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use egress_proto::paths::UNIX_FLOWS_SOCKET;
use egress_proto::{MAX_UNIX_CONNECTIONS, MAX_UNIX_SENDERS, UnixFlow};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connection::{Connection, Peer};
use super::server::Threads;
use crate::daemon::Session;

const MAX_LINE: usize = 512;

pub(crate) fn serve(session: &Arc<Session>) -> Result<()> {
    let rules = session.spec.unix_sockets.len();
    if rules == 0 {
        return Ok(());
    }
    let listener = UnixListener::from_std(egress_system::socket::listen(
        &session.share().with_file_name(UNIX_FLOWS_SOCKET),
    )?)?;
    let permits = Arc::new(Semaphore::new(rules * (MAX_UNIX_CONNECTIONS + MAX_UNIX_SENDERS)));
    let threads = Threads::new(1);
    let (tasks, session) = (&session.tasks, session.clone());
    tasks.spawn(async move {
        let accepting = async {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let Ok((relay, _)) = listener.accept().await else {
                    // Out of descriptors, most likely.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                session.tasks.spawn(attend(session.clone(), relay, threads.clone(), permit));
            }
        };
        // The relay opens flows even after the command has ended, and the wrapper reports that end only then.
        let mut status = session.status.subscribe();
        tokio::select! {
            () = accepting => {}
            _ = status.wait_for(Option::is_some) => {}
            () = session.ended.cancelled() => {}
        }
        threads.drop_aside(listener).await;
    });
    Ok(())
}

async fn attend(session: Arc<Session>, stream: UnixStream, threads: Threads, _permit: OwnedSemaphorePermit) {
    let Some(peer) = Peer::of(&stream).ok().filter(|peer| peer.uid == session.uid) else {
        return threads.drop_aside(stream).await;
    };
    let mut relay = Connection::new(stream, peer);
    session.ended.run_until_cancelled(meter(&session, &mut relay)).await;
    threads.close(relay).await;
}

/// Returns when the flow must end. The relay takes the end of the connection as the refusal.
async fn meter(session: &Arc<Session>, relay: &mut Connection) -> Option<()> {
    let UnixFlow::Open { rule, pid, process } = relay.receive(MAX_LINE).await.ok()?? else { return None };
    let flow = session.open_unix(session.spec.unix_sockets.get(rule)?, pid, process).ok()?;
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
