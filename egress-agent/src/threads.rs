//! The few threads that one sandbox's clients may keep busy with closing. Whoever stalls them waits alone.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::connection::Connection;

#[derive(Clone)]
pub(crate) struct Threads(Arc<Semaphore>);

impl Threads {
    pub(crate) fn new(most: usize) -> Self {
        Self(Arc::new(Semaphore::new(most)))
    }

    /// Closing a socket closes every descriptor that a client has sent over it, read or not, and that can take
    /// as long as the client likes, as with `SO_LINGER`.
    pub(crate) async fn close(&self, connection: Connection) {
        if !connection.stop_reading() {
            self.drop_aside(connection).await;
        }
    }

    /// On a thread that is not the runtime's, whose pool all clients share.
    pub(crate) async fn drop_aside(&self, socket: impl Send + 'static) {
        let (permit, (done, dropped)) = (self.0.acquire().await, tokio::sync::oneshot::channel::<()>());
        let _ = std::thread::Builder::new().name("close".into()).spawn(move || drop((socket, done)));
        let _ = dropped.await;
        drop(permit);
    }
}
