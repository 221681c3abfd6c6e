//! Records in files that are only appended to, and snapshots beside them.

use std::fmt;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use bytes::Bytes;

use super::folder::{Folder, at, remove_gently};
use super::mark::Mark;
use super::segment::{self, Contents, Tail};
use super::{LogBackend, LogStore, WriteSnapshot};
use crate::raft::encoding::damaged;

/// A file is closed once it holds this much. Records are deleted a file at a time.
const SEGMENT_BYTES: u64 = 4 << 20;

/// A [`LogStore`] in a folder, which one process at a time may open. It syncs once for each record.
///
/// A record that a crash has cut short is dropped. Any other damage is an error.
pub struct FileStore {
    /// One thread appends, so the lock is never contended.
    writer: Mutex<Writer>,
    /// Last, so that it stays locked until the writer is done.
    folder: Folder,
}

struct Writer {
    /// The first number of each file, in order.
    firsts: Vec<u64>,
    tail: Option<Tail>,
    mark: Mark,
    has_failed: bool,
    remover: Option<JoinHandle<()>>,
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _nobody_to_tell = self.remover.take().map(JoinHandle::join);
    }
}

impl FileStore {
    /// Opens the store in `folder`, making it if need be.
    pub fn open(folder: impl AsRef<Path>) -> io::Result<Self> {
        let path = folder.as_ref();
        Self::within(Folder::open(path, LogBackend::Wal.kind()).map_err(at(path))?)
    }

    pub(super) fn within(folder: Folder) -> io::Result<Self> {
        Ok(Self { writer: Writer::resume(&folder.log).map_err(at(&folder.log))?.into(), folder })
    }

    fn writer(&self) -> std::sync::MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileStore").field("log", &self.folder.log).finish_non_exhaustive()
    }
}

impl Writer {
    fn resume(log: &Path) -> io::Result<Self> {
        let mark = Mark::open(log)?;
        let firsts = segment::list(log)?;
        let last = firsts
            .last()
            .map(|&first| Contents::read(log, first).map(|contents| (first, contents)))
            .transpose()?;
        let next =
            last.as_ref().map_or(0, |(first, contents)| first + contents.frames.len() as u64);
        if next < mark.read()
            || last
                .as_ref()
                .is_some_and(|(_, contents)| !contents.is_clean() && contents.has_stray(next + 1))
        {
            return Err(damaged(format_args!(
                "log record {next} was synced, and is now cut short or fails its checksum"
            )));
        }
        let tail = last.map(|(first, contents)| Tail::resume(log, first, &contents)).transpose()?;
        Ok(Self { firsts, tail, mark, has_failed: false, remover: None })
    }

    fn load(&self, log: &Path) -> io::Result<Vec<Bytes>> {
        let mut newest_first = Vec::new();
        let mut keep_from = None;
        let mut following = None;
        for &first in self.firsts.iter().rev() {
            let Contents { frames, .. } = Contents::read(log, first)?;
            let next = first + frames.len() as u64;
            if following.replace(first).is_some_and(|following| following != next) {
                return Err(damaged(format_args!(
                    "log record {next} is missing, cut short or fails its checksum"
                )));
            }
            keep_from = keep_from.or(frames.last().map(|frame| frame.keep_from));
            newest_first.extend(
                frames
                    .into_iter()
                    .rev()
                    .filter(|frame| Some(frame.number) >= keep_from)
                    .map(|frame| frame.record),
            );
            if keep_from >= Some(first) {
                break;
            }
        }
        newest_first.reverse();
        Ok(newest_first)
    }

    fn append(&mut self, log: &Path, number: u64, record: &[u8], keep_from: u64) -> io::Result<()> {
        let tail = match &mut self.tail {
            Some(tail) if tail.end < SEGMENT_BYTES => tail,
            full => {
                self.firsts.push(number);
                full.insert(Tail::create(log, number)?)
            }
        };
        tail.append(number, record, keep_from)?;
        self.mark.write(number + 1)?;
        let needless = self.firsts.partition_point(|&first| first <= keep_from).saturating_sub(1);
        if self
            .remover
            .take_if(|remover| remover.is_finished())
            .is_some_and(|done| done.join().is_err())
        {
            return Err(io::Error::other("the thread that removes old files has panicked"));
        }
        if needless > 0 && self.remover.is_none() {
            let paths: Vec<_> =
                self.firsts.drain(..needless).map(|first| segment::path(log, first)).collect();
            // Freeing their blocks takes longer than many syncs. What stays is removed after the next start.
            let remove = move || paths.into_iter().for_each(|path| drop(remove_gently(&path)));
            self.remover = thread::Builder::new().name("raft-remove".into()).spawn(remove).ok();
        }
        Ok(())
    }
}

impl LogStore for FileStore {
    fn load(&self) -> io::Result<Vec<Bytes>> {
        self.writer().load(&self.folder.log).map_err(at(&self.folder.log))
    }

    fn append(&self, number: u64, record: Vec<u8>, keep_from: u64) -> io::Result<()> {
        let mut writer = self.writer();
        // After a failed sync, nobody knows what the disk holds.
        let appended = match std::mem::replace(&mut writer.has_failed, true) {
            true => Err(io::Error::other("an earlier write has failed")),
            false => writer.append(&self.folder.log, number, &record, keep_from),
        };
        writer.has_failed = appended.is_err();
        appended.map_err(at(&self.folder.log))
    }

    fn write_snapshot(&self, index: u64, write: &mut WriteSnapshot<'_>) -> io::Result<()> {
        self.folder.write_snapshot(index, write)
    }

    fn read_snapshot(&self, index: u64) -> io::Result<Box<dyn Read + Send>> {
        self.folder.read_snapshot(index)
    }

    fn remove_snapshots_before(&self, index: u64) -> io::Result<()> {
        self.folder.remove_snapshots_before(index)
    }
}
