//! Reads one stream of a task's output as if it were one file.

use std::fmt;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::unix::AsyncFd;

use super::{AllocFiles, FileError};
use crate::TaskContext;

const LOGS: &str = "alloc/logs";
const CHUNK_BYTES: u64 = 64 * 1024;
/// How often a follower looks when the kernel will not tell it: a user has few inotify instances.
const FALLBACK_POLL: Duration = Duration::from_millis(200);

/// One of a task's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// Where reading begins, in bytes of the output that is still kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogStart {
    /// This far after its start.
    FromStart(u64),
    /// This far before its end.
    FromEnd(u64),
}

/// A piece of output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogChunk {
    /// The file that it is from, such as `alloc/logs/web.stdout.0`.
    pub file: String,
    /// Where in that file it begins.
    pub offset: u64,
    /// The bytes; never empty.
    pub data: Vec<u8>,
}

/// Yields a task's output piece by piece.
pub struct LogReader {
    task: TaskContext,
    files: AllocFiles,
    prefix: String,
    index: u64,
    offset: u64,
    follow: bool,
    writes: Option<AsyncFd<OwnedFd>>,
}

impl fmt::Debug for LogReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogReader")
            .field("task", &self.task)
            .field("prefix", &self.prefix)
            .field("index", &self.index)
            .field("offset", &self.offset)
            .finish_non_exhaustive()
    }
}

impl LogReader {
    pub(crate) async fn open(
        task: TaskContext,
        stream: Stream,
        start: LogStart,
        follow: bool,
    ) -> Result<Self, FileError> {
        let alloc = task.alloc_context();
        if alloc.alloc().group().task(task.name()).is_none() {
            return Err(FileError::UnknownTask(task.name().into()));
        }
        let stream = if stream == Stream::Stdout { "stdout" } else { "stderr" };
        let files = AllocFiles::new(alloc.dirs().root.clone());
        let prefix = format!("{}.{stream}.", task.name());
        let mut reader = Self { task, files, prefix, index: 0, offset: 0, follow, writes: None };
        let sizes = reader.sizes().await?;
        let total: u64 = sizes.iter().map(|&(_, size)| size).sum();
        let mut skipped = match start {
            LogStart::FromStart(offset) => offset.min(total),
            LogStart::FromEnd(offset) => total.saturating_sub(offset),
        };
        for (index, size) in sizes {
            reader.index = index;
            reader.offset = skipped;
            if skipped <= size {
                break;
            }
            skipped -= size;
        }
        Ok(reader)
    }

    /// The next piece, or `None` at the end. It can be cancelled without losing any.
    pub async fn next(&mut self) -> Result<Option<LogChunk>, FileError> {
        loop {
            let alloc = self.task.alloc_context();
            let changed = alloc.changed();
            // Judged before reading, since a task's output is complete by the time it is dead.
            let dead = alloc.0.progress.borrow().task(self.task.name()).is_none_or(|t| t.is_dead());
            if self.follow && self.writes.is_none() {
                self.writes = watch_folder(&alloc.dirs().logs);
            }
            let chunk = self.read().await?;
            if chunk.is_some() || dead || !self.follow {
                return Ok(chunk);
            }
            tokio::select! {
                () = changed => {}
                () = self.written() => {}
            }
        }
    }

    async fn read(&mut self) -> Result<Option<LogChunk>, FileError> {
        loop {
            // Looked for first: once a later file exists, this one will grow no more.
            let later = self.sizes().await?.into_iter().find(|&(index, _)| index > self.index);
            let file = format!("{LOGS}/{}{}", self.prefix, self.index);
            let data = or_empty(self.files.read(&file, self.offset, CHUNK_BYTES).await)?;
            if !data.is_empty() {
                let offset = self.offset;
                self.offset += data.len() as u64;
                return Ok(Some(LogChunk { file, offset, data }));
            }
            let Some((index, _)) = later else { return Ok(None) };
            self.index = index;
            self.offset = 0;
        }
    }

    /// The number and size of each file, oldest first.
    async fn sizes(&self) -> Result<Vec<(u64, u64)>, FileError> {
        let files = or_empty(self.files.list(LOGS).await)?.into_iter();
        let mut sizes: Vec<_> = files
            .filter_map(|file| {
                Some((file.name.strip_prefix(&self.prefix)?.parse().ok()?, file.size))
            })
            .collect();
        sizes.sort_unstable();
        Ok(sizes)
    }

    async fn written(&self) {
        if let Some(writes) = &self.writes
            && let Ok(mut ready) = writes.readable().await
        {
            while rustix::io::read(writes, &mut [0; 4096]).is_ok() {}
            ready.clear_ready();
        } else {
            tokio::time::sleep(FALLBACK_POLL).await;
        }
    }
}

fn watch_folder(dir: &Path) -> Option<AsyncFd<OwnedFd>> {
    let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
    inotify::add_watch(&watcher, dir, WatchFlags::MODIFY).ok()?;
    // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
    unsafe { AsyncFd::register(watcher) }.ok()
}

/// A file may not have been made yet, or have been rotated away.
fn or_empty<T>(read: Result<Vec<T>, FileError>) -> Result<Vec<T>, FileError> {
    read.or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })
}
