//! Reading an allocation's files on someone else's behalf.

mod confined;
mod logs;

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use drover_model::Timestamp;
use rustix::fs::{Mode, OFlags};

pub use confined::{Ownership, Place};
pub use logs::{LogChunk, LogReader, LogStart, Stream};

use crate::blocking::unblock;
use crate::dirs::PRIVATE;

/// The files of one allocation. Paths are relative to its folder. None leads outside it or into a
/// task's `secrets`, whatever links its tasks have made.
#[derive(Clone, Debug)]
pub struct AllocFiles {
    root: PathBuf,
}

/// A file or a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileInfo {
    /// The last part of its path.
    pub name: String,
    /// Whether it is a folder.
    pub is_dir: bool,
    /// Its size in bytes.
    pub size: u64,
    /// Its type and permissions, as `stat` gives them.
    pub mode: u32,
    /// When it last changed.
    pub modified: Timestamp,
}

/// Why a file cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// The path leads out of the allocation.
    #[error("path {0:?} escapes the allocation's folder")]
    Escapes(String),
    /// The path leads into a task's `secrets`.
    #[error("path {0:?} is in a secrets folder, which is never served")]
    Secret(String),
    /// The path names a folder, a pipe or a device.
    #[error("path {0:?} is not a regular file")]
    NotAFile(String),
    /// Logs were asked of a task that does not exist.
    #[error("the allocation has no task {0:?}")]
    UnknownTask(String),
    /// The system refused, or there is no such file.
    #[error("cannot read {path:?}: {cause}")]
    Io {
        /// The path as it was asked for.
        path: String,
        /// What the system said.
        cause: io::Error,
    },
}

/// A file that was found to be servable, held so that it cannot be swapped for another.
struct Pinned(OwnedFd);

impl Pinned {
    fn path(&self) -> PathBuf {
        path_of(&self.0)
    }
}

/// A path that leads to an open file, wherever that is by now.
pub(crate) fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl AllocFiles {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// Lists a folder, by name.
    pub async fn list(&self, path: &str) -> Result<Vec<FileInfo>, FileError> {
        self.on(path, Self::list_now).await
    }

    /// Describes a file or a folder.
    pub async fn stat(&self, path: &str) -> Result<FileInfo, FileError> {
        self.on(path, |files, path| {
            let metadata = fs::metadata(files.pin(path)?.path()).map_err(failure(path))?;
            let name =
                Path::new(path).file_name().map_or("/".into(), |name| name.to_string_lossy());
            Ok(FileInfo::new(&name, &metadata))
        })
        .await
    }

    /// Opens a regular file, to stream it.
    pub async fn open(&self, path: &str) -> Result<tokio::fs::File, FileError> {
        self.on(path, Self::open_now).await.map(Into::into)
    }

    /// Reads up to `limit` bytes from `offset` on.
    pub async fn read(&self, path: &str, offset: u64, limit: u64) -> Result<Vec<u8>, FileError> {
        self.on(path, move |files, path| files.read_now(path, offset, limit)).await
    }

    async fn on<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&Self, &str) -> T + Send + 'static,
    ) -> T {
        let files = self.clone();
        let path = path.to_owned();
        unblock(move || work(&files, &path)).await
    }

    fn list_now(&self, path: &str) -> Result<Vec<FileInfo>, FileError> {
        let entries = fs::read_dir(self.pin(path)?.path())
            .map_err(failure(path))?
            .flatten()
            .filter(|entry| entry.file_name() != PRIVATE);
        let mut list: Vec<_> = entries
            .filter_map(|entry| {
                Some(FileInfo::new(&entry.file_name().to_string_lossy(), &entry.metadata().ok()?))
            })
            .collect();
        list.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(list)
    }

    fn open_now(&self, path: &str) -> Result<File, FileError> {
        let pinned = self.pin(path)?;
        if !pinned.path().is_file() {
            return Err(FileError::NotAFile(path.into()));
        }
        File::open(pinned.path()).map_err(failure(path))
    }

    fn read_now(&self, path: &str, offset: u64, limit: u64) -> Result<Vec<u8>, FileError> {
        let file = self.open_now(path)?;
        let length =
            file.metadata().map_err(failure(path))?.len().saturating_sub(offset).min(limit);
        let mut bytes = vec![0; usize::try_from(length).unwrap_or_default()];
        let length = file.read_at(&mut bytes, offset).map_err(failure(path))?;
        bytes.truncate(length);
        Ok(bytes)
    }

    /// Judges a path as it is written, and again by where the kernel says that it has led.
    fn pin(&self, path: &str) -> Result<Pinned, FileError> {
        let mut written = PathBuf::new();
        for component in Path::new(path).components() {
            match component {
                Component::Normal(name) => written.push(name),
                Component::ParentDir if !written.pop() => {
                    return Err(FileError::Escapes(path.into()));
                }
                _ => {}
            }
        }
        refuse_secrets(&written, path)?;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let opened = rustix::fs::open(self.root.join(written), flags, Mode::empty());
        let pinned = Pinned(opened.map_err(io::Error::from).map_err(failure(path))?);
        let real = fs::read_link(pinned.path()).map_err(failure(path))?;
        let inside = real.strip_prefix(&self.root).map_err(|_| FileError::Escapes(path.into()))?;
        refuse_secrets(inside, path)?;
        Ok(pinned)
    }
}

fn refuse_secrets(inside: &Path, asked: &str) -> Result<(), FileError> {
    let in_task = !inside.starts_with("alloc");
    if inside.starts_with(PRIVATE)
        || in_task && inside.iter().nth(1).is_some_and(|folder| folder == "secrets")
    {
        return Err(FileError::Secret(asked.into()));
    }
    Ok(())
}

impl FileInfo {
    fn new(name: &str, metadata: &Metadata) -> Self {
        Self {
            name: name.to_owned(),
            is_dir: metadata.is_dir(),
            size: metadata.len(),
            mode: metadata.mode(),
            modified: metadata.modified().map(Timestamp::from).unwrap_or_default(),
        }
    }
}

impl FileError {
    /// Whether there is no such file.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

fn failure(path: &str) -> impl FnOnce(io::Error) -> FileError {
    move |cause| FileError::Io { path: path.to_owned(), cause }
}
