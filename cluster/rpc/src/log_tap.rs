//! Streaming this process's log to remote callers, at any level.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use drover_model::Timestamp;
use futures_util::{Stream, stream};
use tokio::sync::mpsc;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::{Context, Filter, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::calls::LogLine;
use crate::{CallError, ErrorKind};

/// A follower that falls this far behind misses lines, and is told how many.
const BACKLOG: usize = 1024;

// A process has one log, whatever number of agents it runs.
static FOLLOWERS: Mutex<Vec<Follower>> = Mutex::new(Vec::new());
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

struct Follower {
    level: LevelFilter,
    lines: mpsc::Sender<LogLine>,
    missed: u64,
}

fn followers() -> MutexGuard<'static, Vec<Follower>> {
    FOLLOWERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Hands log entries to whoever makes a [`FollowLog`](crate::calls::FollowLog) call.
#[derive(Clone, Copy, Debug)]
pub struct LogTap;

impl LogTap {
    /// The layer to add to the process's `tracing` subscriber. It costs nothing while nobody follows.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
        IS_INSTALLED.store(true, Ordering::Relaxed);
        Self.with_filter(Wanted)
    }

    /// What is logged from now on, at `level` or above.
    pub fn follow(
        level: &str,
    ) -> Result<impl Stream<Item = Result<LogLine, CallError>> + use<>, CallError> {
        if !IS_INSTALLED.load(Ordering::Relaxed) {
            return Err(CallError::new(
                ErrorKind::Unsupported,
                "this program's log has no `LogTap`",
            ));
        }
        let level = level.parse().map_err(|_| {
            CallError::invalid(format!(
                "{level:?} is not a log level: use trace, debug, info, warn or error"
            ))
        })?;
        let (lines, receiver) = mpsc::channel(BACKLOG);
        followers().push(Follower { level, lines, missed: 0 });
        tracing::callsite::rebuild_interest_cache();
        let mut following = Following(receiver);
        Ok(stream::poll_fn(move |waker| following.next(waker)))
    }
}

struct Following(mpsc::Receiver<LogLine>);

impl Following {
    fn next(
        &mut self,
        waker: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Option<Result<LogLine, CallError>>> {
        self.0.poll_recv(waker).map(|line| line.map(Ok))
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.0.close();
        followers().retain(|follower| !follower.lines.is_closed());
        tracing::callsite::rebuild_interest_cache();
    }
}

fn line(level: Level, message: String) -> LogLine {
    LogLine { time: Timestamp::now(), level: level.to_string(), message }
}

impl<S: Subscriber> Layer<S> for LogTap {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        let mut message = String::new();
        let _infallible = DefaultFields::new().format_fields(Writer::new(&mut message), event);
        for follower in followers().iter_mut().filter(|follower| level <= follower.level) {
            if follower.missed > 0
                && follower
                    .lines
                    .try_send(line(
                        Level::WARN,
                        format!("{} lines came too fast to be sent", follower.missed),
                    ))
                    .is_ok()
            {
                follower.missed = 0;
            }
            follower.missed +=
                u64::from(follower.lines.try_send(line(level, message.clone())).is_err());
        }
    }
}

/// Lets through what some follower wants.
struct Wanted;

impl Wanted {
    fn level() -> LevelFilter {
        followers().iter().map(|follower| follower.level).max().unwrap_or(LevelFilter::OFF)
    }
}

impl<S> Filter<S> for Wanted {
    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        *metadata.level() <= Self::level()
    }

    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        if *metadata.level() <= Self::level() { Interest::always() } else { Interest::never() }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(Self::level())
    }
}
