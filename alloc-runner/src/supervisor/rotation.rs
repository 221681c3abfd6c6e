//! Writes one stream of a task to numbered files of bounded size.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};

use super::LogFiles;

/// A file ends with the first line that ends this near to its limit, so no line this long is split.
const LONGEST_WHOLE_LINE: u64 = 64 * 1024;

/// One stream of a task, for a driver that gets its output without a supervisor. Its calls block.
#[derive(Debug)]
pub struct RotatingLog {
    /// Held open, and no link is followed from it: the task may write to the folder, and must not
    /// be able to point a root supervisor at another file.
    dir: OwnedFd,
    prefix: String,
    max_files: u64,
    max_file_bytes: u64,
    index: u64,
    file: File,
    size: u64,
    /// Whether the next byte begins a new file.
    is_full: bool,
}

impl RotatingLog {
    /// Continues the newest file of an earlier run, or begins the first.
    pub fn open(logs: &LogFiles, stream: &str) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let dir = rustix::fs::open(&logs.dir, flags, Mode::empty())?;
        let prefix = format!("{}.{stream}.", logs.task);
        let index = indexes(&dir, &prefix)?.into_iter().max().unwrap_or(0);
        let file = append_to(&dir, &prefix, index)?;
        let size = file.metadata()?.len();
        let max_files = logs.max_files.max(1);
        let max_file_bytes = logs.max_file_bytes.max(1);
        let is_full = size >= enough(max_file_bytes);
        Ok(Self { dir, prefix, max_files, max_file_bytes, index, file, size, is_full })
    }

    /// Appends `bytes`, changing files at the end of a line where one is in reach.
    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if self.is_full {
                self.rotate()?;
            }
            let up_to = |size: u64| size.saturating_sub(self.size).min(bytes.len() as u64) as usize;
            let early = up_to(enough(self.max_file_bytes) - 1);
            let fits = up_to(self.max_file_bytes);
            let line_end = bytes[early..fits].iter().position(|&byte| byte == b'\n');
            let (now, later) = bytes.split_at(line_end.map_or(fits, |at| early + at + 1));
            self.size += now.len() as u64;
            self.is_full = line_end.is_some() || self.size >= self.max_file_bytes;
            self.file.write_all(now)?;
            bytes = later;
        }
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        self.index = self.index.saturating_add(1);
        // Old files go first: on a full disk, that makes the room for the new one.
        for old in indexes(&self.dir, &self.prefix)? {
            if old.saturating_add(self.max_files) <= self.index {
                let name = format!("{}{old}", self.prefix);
                let _ = rustix::fs::unlinkat(&self.dir, name, AtFlags::empty());
            }
        }
        self.file = append_to(&self.dir, &self.prefix, self.index)?;
        self.size = 0;
        self.is_full = false;
        Ok(())
    }
}

/// The size from which the end of a line is the end of a file. It is at least 1.
fn enough(max_file_bytes: u64) -> u64 {
    max_file_bytes - LONGEST_WHOLE_LINE.min(max_file_bytes / 2)
}

fn append_to(dir: &OwnedFd, prefix: &str, index: u64) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::NONBLOCK;
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(dir, format!("{prefix}{index}"), flags, Mode::from(0o644))?.into())
}

fn indexes(dir: &OwnedFd, prefix: &str) -> io::Result<Vec<u64>> {
    let index = |entry: rustix::fs::DirEntry| {
        entry.file_name().to_str().ok()?.strip_prefix(prefix)?.parse().ok()
    };
    Ok(Dir::read_from(dir)?.map_while(Result::ok).filter_map(index).collect())
}
