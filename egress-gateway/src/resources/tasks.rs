//! Runs everything that belongs to one client's connection inside that connection's own task.
//!
//! A request passes between several futures on its way. As tasks of their own they would keep waking the
//! runtime's other thread, which doubles the system calls of an HTTP/2 request. The price is that one
//! future which blocks stalls them all, so long work goes through [`super::blocking`].

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// How often the futures may wake each other before other connections get a turn.
const MAX_ROUNDS: usize = 16;

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Starts futures that end together.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    pub(crate) end: CancellationToken,
    inbox: Arc<Inbox>,
}

#[derive(Default)]
struct Inbox(Mutex<State>);

#[derive(Default)]
struct State {
    new: Vec<Task>,
    is_woken: bool,
    /// The runtime's waker, while the connection is not being polled.
    asleep: Option<Waker>,
}

/// Drops what was never started, as it may hold the inbox that holds it.
struct Emptying<'a>(&'a Inbox);

impl Tasks {
    /// A group that runs with this one, and can be ended before it.
    pub(crate) fn group(&self) -> Tasks {
        Tasks { end: CancellationToken::new(), inbox: self.inbox.clone() }
    }

    pub(crate) fn spawn(&self, task: impl Future + Send + 'static) {
        // Each `async` layer would otherwise keep room for a copy of it.
        let task = self.end.clone().run_until_cancelled_owned(Box::pin(task));
        self.inbox.0.lock().new.push(Box::pin(async { drop(task.await) }));
        self.inbox.wake_by_ref();
    }

    /// Runs `main`, and all that is spawned meanwhile, until `main` ends.
    pub(crate) async fn run<T>(&self, main: impl Future<Output = T>) -> T {
        let _emptying = Emptying(&self.inbox);
        let (mut main, mut others, waker) =
            (pin!(main), FuturesUnordered::new(), Waker::from(self.inbox.clone()));
        poll_fn(|runtime| {
            let cx = &mut Context::from_waker(&waker);
            for _ in 0..MAX_ROUNDS {
                let State { new, .. } = std::mem::take(&mut *self.inbox.0.lock());
                others.extend(new);
                if let Poll::Ready(output) = main.as_mut().poll(cx) {
                    return Poll::Ready(output);
                }
                while let Poll::Ready(Some(())) = others.poll_next_unpin(cx) {}
                let mut state = self.inbox.0.lock();
                if !state.is_woken {
                    state.asleep = Some(runtime.waker().clone());
                    return Poll::Pending;
                }
            }
            runtime.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.0.lock();
        state.is_woken = true;
        let asleep = state.asleep.take();
        drop(state);
        asleep.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Emptying<'_> {
    fn drop(&mut self) {
        // Dropped outside the lock, since that can wake the inbox.
        let state = std::mem::take(&mut *self.0.0.lock());
        drop(state);
    }
}
