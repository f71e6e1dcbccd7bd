//! Work that the helper or a daemon cannot do without. If it panics the process aborts, so that another is started:
//! going on would leave the log unsealed or a sandbox unwatched, with nothing to show it.

use std::io;
use std::time::Duration;

pub const TICK: Duration = Duration::from_millis(250);
pub const PER_SECOND: u64 = 4;

/// Aborts the process if it is dropped by a panic.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}

pub fn run<T>(work: impl FnOnce() -> T) -> T {
    let _guard = AbortOnPanic;
    work()
}

pub fn thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(|| run(work)).map(drop)
}

/// `work` is told how many ticks there have been.
pub fn every_tick(name: &str, mut work: impl FnMut(u64) + Send + 'static) -> io::Result<()> {
    thread(name, move || {
        for count in 1.. {
            std::thread::sleep(TICK);
            work(count);
        }
    })
}

pub async fn task<T>(work: impl Future<Output = T>) -> T {
    let _guard = AbortOnPanic;
    work.await
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::pin::pin;
    use std::process::Command;
    use std::task::{Context, Waker};

    use super::*;

    /// Runs itself again, as the process that is to abort.
    #[test]
    fn a_panic_in_a_vital_thread_or_task_ends_the_process() {
        const WHERE: &str = "EGRESS_TEST_PANIC_IN";
        if let Ok(place) = std::env::var(WHERE) {
            nix::sys::prctl::set_dumpable(false).unwrap();
            match place.as_str() {
                "thread" => thread("disk", || panic!("on purpose")).unwrap(),
                _ => drop(std::thread::spawn(|| {
                    let task = pin!(task(async { panic!("on purpose") }));
                    task.poll(&mut Context::from_waker(Waker::noop()))
                })),
            }
            return std::thread::sleep(Duration::from_secs(30));
        }
        for place in ["thread", "task"] {
            let mut again = Command::new(std::env::current_exe().unwrap());
            let ended = again.arg("a_panic_in_a_vital").env(WHERE, place).output().unwrap();
            assert_eq!(ended.status.signal(), Some(libc::SIGABRT), "{place}");
        }
    }
}
