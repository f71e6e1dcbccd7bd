//! The socket on which `egress gate`, `mcp`, `sanitize` and `why` reach the daemon from inside a sandbox.

use std::sync::Arc;

use anyhow::Result;
use egress_gateway::Tools;
use egress_gateway::inside::{self, MAX_LONG, MAX_SHORT, Request};
use egress_proto::paths::SANDBOX_SOCKET;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::connection::{Connection, Peer, accept};
use crate::events::Events;
use crate::sandbox::Sandbox;
use crate::threads::Threads;

const MAX_CLIENTS: usize = 64;

struct Server {
    sandbox: Arc<Sandbox>,
    tools: Arc<Tools>,
    events: Arc<Events>,
    threads: Threads,
}

pub(crate) fn serve(sandbox: &Arc<Sandbox>, tools: Arc<Tools>, events: Arc<Events>) -> Result<()> {
    let listener =
        UnixListener::from_std(egress_system::socket::listen(&sandbox.share().join(SANDBOX_SOCKET))?)?;
    sandbox.wall.admit_listener(&listener)?;
    let server = Arc::new(Server { sandbox: sandbox.clone(), tools, events, threads: Threads::new(1) });
    let (turns, ending) = (Arc::new(Semaphore::new(MAX_CLIENTS)), sandbox.ending.clone());
    tokio::spawn(async move {
        let accepting = async {
            while let Ok(turn) = turns.clone().acquire_owned().await {
                tokio::spawn(server.clone().attend(accept(&listener).await, turn));
            }
        };
        ending.run_until_cancelled(accepting).await;
        server.into_threads().drop_aside(listener).await;
    });
    Ok(())
}

impl Server {
    async fn attend(self: Arc<Self>, stream: UnixStream, _turn: OwnedSemaphorePermit) {
        let Some(peer) =
            Peer::of(&stream).ok().filter(|peer| self.sandbox.spec.cgroup.contains(&peer.cgroup))
        else {
            return self.into_threads().drop_aside(stream).await;
        };
        let mut connection = Connection::new(stream, peer);
        // A client that has sent its own end along would never be seen to hang up.
        if let Some(Err(error)) =
            self.sandbox.ending.run_until_cancelled(self.converse(&mut connection)).await
        {
            tracing::debug!(
                "a client in sandbox {}: {:.200}",
                self.sandbox.id(),
                egress_audit::inert(&error.to_string())
            );
        }
        self.into_threads().close(connection).await;
    }

    async fn converse(&self, connection: &mut Connection) -> Result<()> {
        let mut long = None;
        while let Some(request) =
            connection.receive(if long.is_some() { MAX_LONG } else { MAX_SHORT }).await?
        {
            match request {
                Request::Long => {
                    drop(long.take());
                    long = Some(inside::turn_for_a_long_request(&self.tools).await?);
                    continue;
                }
                Request::Why => _ = self.events.read(),
                _ => {}
            }
            let reply = inside::answer(&self.tools, connection.peer.pid, &request, long.is_some()).await?;
            drop(request);
            connection.send(&reply).await?;
            long = None;
        }
        Ok(())
    }

    /// Closing a client's socket can take long, and must not keep the sandbox in memory.
    fn into_threads(self: Arc<Self>) -> Threads {
        self.threads.clone()
    }
}
