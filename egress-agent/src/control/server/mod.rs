//! Takes connections on the control socket and on each sandbox's own, and checks who is calling.

mod threads;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use egress_proto::paths::SANDBOX_SOCKET;
use egress_proto::{Reply, Request};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::{Connection, Peer, inside, operator, wrapper};
use crate::daemon::{Daemon, Session};
pub(super) use threads::Threads;

/// Root may send a whole policy, escaped.
const MAX_FROM_ROOT: usize = 8 * egress_policy::MAX_POLICY_BYTES;
pub(super) const MAX_REQUEST: usize = 64 << 10;
const FIRST_REQUEST: Duration = Duration::from_secs(10);
const MAX_INSIDE: usize = 64;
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

/// Opens the socket that serves this sandbox alone.
pub(crate) fn serve_inside(session: &Arc<Session>) -> Result<()> {
    let listener =
        UnixListener::from_std(egress_system::socket::listen(&session.share().join(SANDBOX_SOCKET))?)?;
    session.daemon.kernel.serve(&listener, session.spec.kernel_id)?;
    let (session, places) = (session.clone(), Arc::new(Semaphore::new(MAX_INSIDE)));
    let threads = Threads::new(1);
    tokio::spawn(async move {
        let accepting = async {
            while let Ok(place) = places.clone().acquire_owned().await {
                tokio::spawn(attend_inside(session.clone(), accept(&listener).await, threads.clone(), place));
            }
        };
        session.ending.run_until_cancelled(accepting).await;
        threads.drop_aside(listener).await;
    });
    Ok(())
}

async fn attend_inside(
    session: Arc<Session>,
    stream: UnixStream,
    threads: Threads,
    _place: OwnedSemaphorePermit,
) {
    let Some(peer) = Peer::of(&stream).ok().filter(|peer| session.spec.cgroup.contains(&peer.cgroup)) else {
        return threads.drop_aside(stream).await;
    };
    let mut connection = Connection::new(stream, peer);
    // A client that has sent its own end along would never be seen to hang up.
    session.ending.run_until_cancelled(inside::serve(&session, &mut connection)).await;
    drop(session);
    threads.close(connection).await;
}

async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of descriptors, most likely.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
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
