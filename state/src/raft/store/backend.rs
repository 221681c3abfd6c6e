//! The built-in stores on disk, chosen by name.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use super::folder::{Folder, at, kinds_in, of_another_kind};
use super::{FileStore, LogStore};

/// One of the built-in stores on disk. It parses from, and prints as, `wal` or `sled`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogBackend {
    /// [`FileStore`], a write-ahead log in plain files. It is the faster one.
    #[default]
    Wal,
    /// `SledStore`, which needs the feature `sled`.
    Sled,
}

/// Why a backend cannot be chosen, opened or migrated to.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackendError {
    /// The name is that of no backend.
    #[error("Drover has no backend {0:?}; use \"wal\", the default, or \"sled\"")]
    Unknown(String),
    /// The program lacks the feature `sled`.
    #[error("the backend \"sled\" needs a program that is built with the feature `sled`")]
    SledNotBuiltIn,
    /// The folder holds the log in two backends.
    #[error("a migration of the log was cut short; run `operator raft migrate-backend` again")]
    Interrupted,
    /// The folder holds no log.
    #[error("there is no log to migrate; a new server takes the backend that its settings name")]
    NoLog,
    /// The log differs between the two backends. The original is kept.
    #[error("the logs in \"{from}\" and in \"{to}\" differ, so the one in \"{from}\" was kept")]
    Differs {
        /// The backend that the log was to leave.
        from: LogBackend,
        /// The backend that it was to move to.
        to: LogBackend,
    },
    /// The folder belongs to the user with this id, who could not open another user's files.
    #[error("the log belongs to the user with id {0}; run the migration as that user")]
    OtherOwner(u32),
    /// The folder is in use, damaged or in a newer format, or the disk has failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl LogBackend {
    const ALL: [Self; 2] = [Self::Wal, Self::Sled];

    /// The backend whose log is in `folder`, if there is one. It changes nothing.
    pub fn of_folder(folder: &Path) -> Result<Option<Self>, BackendError> {
        match Self::all_in(folder)?[..] {
            [] => Ok(None),
            [only] => Ok(Some(only)),
            _ => Err(BackendError::Interrupted),
        }
    }

    /// Fails if this program was built without the backend.
    pub fn available(self) -> Result<Self, BackendError> {
        match self {
            Self::Sled if !cfg!(feature = "sled") => Err(BackendError::SledNotBuiltIn),
            Self::Wal | Self::Sled => Ok(self),
        }
    }

    /// Opens the store in `folder`, making it if need be. Another backend's folder is refused.
    pub fn open(self, folder: &Path) -> Result<Arc<dyn LogStore>, BackendError> {
        self.within(Folder::open(folder, self.available()?.kind()).map_err(at(folder))?)
    }

    pub(super) fn within(self, folder: Folder) -> Result<Arc<dyn LogStore>, BackendError> {
        match self {
            Self::Wal => Ok(Arc::new(FileStore::within(folder)?)),
            #[cfg(feature = "sled")]
            Self::Sled => Ok(Arc::new(super::SledStore::within(folder)?)),
            #[cfg(not(feature = "sled"))]
            Self::Sled => Err(BackendError::SledNotBuiltIn),
        }
    }

    pub(super) fn all_in(folder: &Path) -> io::Result<Vec<Self>> {
        let kinds = match kinds_in(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            found => found?,
        };
        let of_kind = |kind: &String| {
            let known = Self::ALL.into_iter().find(|backend| backend.kind() == kind);
            known.ok_or_else(|| of_another_kind(kind))
        };
        kinds.iter().map(of_kind).collect()
    }

    /// What its log is called on disk.
    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::Wal => "segments",
            Self::Sled => "sled",
        }
    }
}

impl fmt::Display for LogBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Wal => "wal",
            Self::Sled => "sled",
        })
    }
}

impl FromStr for LogBackend {
    type Err = BackendError;

    fn from_str(name: &str) -> Result<Self, BackendError> {
        let known = Self::ALL.into_iter().find(|backend| backend.to_string() == name);
        known.ok_or_else(|| BackendError::Unknown(name.to_owned()))?.available()
    }
}
