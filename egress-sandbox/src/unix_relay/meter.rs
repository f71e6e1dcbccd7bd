//! The relay's connection to the daemon for one flow. The flow may last only as long as this does.

use std::io;
use std::sync::Arc;

use egress_proto::UnixFlow;
use egress_system::socket::by_short_name;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use super::route::Route;

pub(super) struct Meter {
    daemon: Mutex<OwnedWriteHalf>,
    /// A permit for each yes from the daemon.
    answers: Arc<Semaphore>,
    /// Cancelled when the daemon ends the flow, or is gone.
    pub(super) cut: CancellationToken,
}

impl Meter {
    /// Succeeds once the flow is paid for and on record.
    pub(super) async fn open(route: &Route, pid: Option<u32>) -> io::Result<Self> {
        let process = pid.and_then(|pid| std::fs::read_to_string(format!("/proc/{pid}/comm")).ok());
        let process = process.map(|name| name.trim_end_matches('\n').to_owned());
        let stream = by_short_name(&route.daemon, |path| std::os::unix::net::UnixStream::connect(path))?;
        stream.set_nonblocking(true)?;
        let (reader, writer) = UnixStream::from_std(stream)?.into_split();
        let meter =
            Self { daemon: writer.into(), answers: Semaphore::new(0).into(), cut: CancellationToken::new() };
        let (answers, cut) = (meter.answers.clone(), meter.cut.clone());
        tokio::spawn(async move {
            let mut lines = BufReader::with_capacity(64, reader).lines();
            while let Ok(Some(_)) = lines.next_line().await {
                answers.add_permits(1);
            }
            answers.close();
            cut.cancel();
        });
        meter.ask(&UnixFlow::Open { rule: route.index, pid, process }).await?;
        Ok(meter)
    }

    /// Succeeds if this many bytes may leave.
    pub(super) async fn spend(&self, bytes: u64) -> io::Result<()> {
        self.ask(&UnixFlow::Spend(bytes)).await
    }

    /// For what takes no answer. If the daemon has gone, `cut` says so.
    pub(super) async fn tell(&self, message: &UnixFlow) {
        if let Ok(line) = egress_system::socket::line(message) {
            let _ = self.daemon.lock().await.write_all(&line).await;
        }
    }

    async fn ask(&self, message: &UnixFlow) -> io::Result<()> {
        self.tell(message).await;
        self.answers.acquire().await.map(|answer| answer.forget()).map_err(io::Error::other)
    }
}
