//! Takes connections on the control socket, and checks who is calling.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use egress_proto::{Reply, Request};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::operator;
use super::wrapper::{self, MAX_REQUEST};
use crate::connection::{Connection, Peer, accept};
use crate::daemon::Daemon;
use crate::threads::Threads;

/// Root may send a whole policy, escaped.
const MAX_FROM_ROOT: usize = 8 * egress_policy::MAX_POLICY_BYTES;
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Connections of one user other than root: one for each of its sandboxes, and as many again.
const MAX_PER_USER: usize = 1024;
/// Connections of all users that are open or wait to be closed. Past this the next waits to be accepted.
const MAX_CONNECTIONS: usize = 64 * MAX_PER_USER;
const THREADS_PER_USER: usize = 4;
const THREADS_FOR_ROOT: usize = 32;

/// What one user's connections share.
struct User {
    connections: Semaphore,
    threads: Threads,
}

pub(crate) async fn serve(daemon: &'static Daemon, listener: UnixListener, clients: TaskTracker) {
    let mut users: HashMap<u32, Arc<User>> = HashMap::new();
    let all = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let next = || async { (all.clone().acquire_owned().await, accept(&listener).await) };
    while let Some((one_of_all, stream)) = daemon.leaving.run_until_cancelled(next()).await {
        let uid = stream.peer_cred().map_or(u32::MAX, |credentials| credentials.uid());
        users.retain(|_, user| Arc::strong_count(user) > 1);
        let user = users.entry(uid).or_insert_with(|| Arc::new(User::new(uid))).clone();
        clients.spawn(async move {
            attend(daemon, stream, &user).await;
            drop(one_of_all);
        });
    }
}

impl User {
    fn new(uid: u32) -> Self {
        let (connections, threads) =
            if uid == 0 { (MAX_CONNECTIONS, THREADS_FOR_ROOT) } else { (MAX_PER_USER, THREADS_PER_USER) };
        Self { connections: Semaphore::new(connections), threads: Threads::new(threads) }
    }
}

async fn attend(daemon: &'static Daemon, stream: UnixStream, user: &User) {
    let Ok(peer) = Peer::of(&stream) else { return user.threads.drop_aside(stream).await };
    let (permit, mut connection) = (user.connections.try_acquire(), Connection::new(stream, peer));
    let outcome = match permit {
        Ok(_) => converse(daemon, &mut connection, &user.threads).await,
        Err(_) => Err(anyhow!("one user may have at most {MAX_PER_USER} connections to the daemon")),
    };
    if let Err(error) = outcome {
        let reply =
            error.downcast().map_or_else(|error| Reply::Failed(format!("{error:#}")), Reply::Unaccepted);
        let _ = timeout(FIRST_REQUEST, connection.send(&reply)).await;
    }
    if daemon.leave_if_idle() {
        // The wrapper takes the end of the connection as the sign that nothing is left.
        std::mem::forget(connection);
    } else {
        user.threads.close(connection).await;
    }
}

async fn converse(daemon: &'static Daemon, connection: &mut Connection, threads: &Threads) -> Result<()> {
    let is_root = connection.peer.uid == 0;
    let request =
        timeout(FIRST_REQUEST, connection.receive(if is_root { MAX_FROM_ROOT } else { MAX_REQUEST }));
    let Some(request) = request.await.context("no request came")?? else { return Ok(()) };
    ensure!(!connection.peer.cgroup.is_in_a_sandbox(), "the daemon takes no request from inside a sandbox");
    match request {
        Request::Start(start) => wrapper::start(daemon, connection, start, threads).await,
        Request::Resume { session } => wrapper::resume(daemon, connection, &session).await,
        request => {
            let peer = connection.peer.clone();
            let reply = threads.run(move || operator::answer(daemon, &peer, request)).await?;
            Ok(timeout(FIRST_REQUEST, connection.send(&reply)).await??)
        }
    }
}
