//! Work that the daemon cannot do without. If it panics the process aborts, so that another is started:
//! going on would leave the log unsealed or a sandbox unwatched, with nothing to show it.

use std::io;

/// Aborts the process if it is dropped by a panic.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}

pub(crate) fn run<T>(work: impl FnOnce() -> T) -> T {
    let _guard = AbortOnPanic;
    work()
}

pub(crate) fn thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(|| run(work)).map(drop)
}

pub(crate) async fn task<T>(work: impl Future<Output = T>) -> T {
    let _guard = AbortOnPanic;
    work.await
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    /// Runs itself again, as the process that is to abort.
    #[test]
    fn a_panic_in_a_vital_thread_or_task_ends_the_process() {
        const WHERE: &str = "EGRESS_TEST_PANIC_IN";
        if let Ok(place) = std::env::var(WHERE) {
            nix::sys::prctl::set_dumpable(false).unwrap();
            let runtime = tokio::runtime::Runtime::new().unwrap();
            match place.as_str() {
                "thread" => thread("disk", || panic!("on purpose")).unwrap(),
                _ => drop(runtime.spawn(task(async { panic!("on purpose") }))),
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
