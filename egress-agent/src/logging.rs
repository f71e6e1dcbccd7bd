//! The lines that `egress-agent` writes on standard error.

use std::fmt;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Format, Full, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// For systemd's journal, which has its own clock and takes a line's priority from a prefix.
struct Prioritised(Format<Full, ()>);

pub(crate) fn start() {
    let level = ["EGRESS_LOG", "RUST_LOG"].iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
    // Libraries would log names that an agent chose.
    let filter = Targets::new()
        .with_targets(["egress", "aya_log"].map(|own| (own, level.unwrap_or(LevelFilter::INFO))));
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .log_internal_errors(false);
    let format = Format::default().with_target(false);
    let layer = match std::env::var_os("JOURNAL_STREAM") {
        Some(_) => layer.event_format(Prioritised(format.with_level(false).without_time())).boxed(),
        None => layer.event_format(format).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(layer).init();
}

impl<S, N> FormatEvent<S, N> for Prioritised
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 5,
            _ => 7,
        };
        write!(writer, "<{priority}>")?;
        self.0.format_event(context, writer, event)
    }
}
