//! Which store holds a server's log. A server that has had a log never starts on another.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_state::raft::{self, LogBackend, LogStore, MemoryStore};

use super::Identity;
use crate::ServerError;

pub(crate) enum Storage {
    /// Opened when it is needed, so that a server has no log before it has a cluster.
    Folder(PathBuf, LogBackend),
    Open(Arc<dyn LogStore>),
}

impl Storage {
    /// Without a `backend` it takes the one that the folder holds. It changes nothing.
    pub(crate) fn choose(
        identity: &Identity,
        backend: Option<LogBackend>,
        own_store: Option<Arc<dyn LogStore>>,
    ) -> Result<Self, ServerError> {
        match (own_store, backend, identity.log_folder()) {
            (Some(_), Some(_), _) => {
                Err(ServerError::settings("give a `log_store` or a `log_backend`, and not both"))
            }
            (Some(store), None, _) => {
                check_own_store(identity, &*store).map(|()| Self::Open(store))
            }
            (None, _, Some(folder)) => Self::in_folder(folder, identity.has_log, backend),
            (None, Some(_), None) => Err(ServerError::settings(
                "`raft_logstore.backend` needs a `data_dir`; without one the log is in memory",
            )),
            (None, None, None) => Ok(Self::Open(Arc::new(MemoryStore::default()))),
        }
    }

    fn in_folder(
        folder: PathBuf,
        has_log: bool,
        wanted: Option<LogBackend>,
    ) -> Result<Self, ServerError> {
        let held = backend_of(&folder)?;
        let cause = match (held, wanted) {
            (None, _) if has_log => "it is gone, and a server that forgets its votes can lose writes. \
                 Remove the whole folder to join as a new server. If the log is in a program's own `log_store`, start that program"
                .to_owned(),
            (Some(held), Some(wanted)) if held != wanted => format!(
                "the log is in the backend \"{held}\", and `raft_logstore.backend` is \"{wanted}\". Nothing has been changed. \
                 Set it to \"{held}\", or run `operator raft migrate-backend -backend {wanted}` on the data folder"
            ),
            _ => match held.or(wanted).unwrap_or_default().available() {
                Ok(backend) => return Ok(Self::Folder(folder, backend)),
                Err(error) => error.to_string(),
            },
        };
        Err(ServerError::data(&folder, cause))
    }

    pub(super) fn open(&self) -> Result<Arc<dyn LogStore>, ServerError> {
        match self {
            Self::Folder(folder, backend) => {
                backend.open(folder).map_err(|error| ServerError::data(folder, error))
            }
            Self::Open(store) => Ok(Arc::clone(store)),
        }
    }
}

fn backend_of(folder: &Path) -> Result<Option<LogBackend>, ServerError> {
    LogBackend::of_folder(folder).map_err(|error| ServerError::data(folder, error))
}

fn check_own_store(identity: &Identity, store: &dyn LogStore) -> Result<(), ServerError> {
    if let Some(folder) = identity.log_folder()
        && backend_of(&folder)?.is_some()
    {
        let cause = "this server's log is here. Start it without a `log_store`, or give it an empty `data_dir` to join as a new server";
        return Err(ServerError::data(&folder, cause));
    }
    let records = store.load().map_err(|cause| {
        ServerError::Log(Arc::new(raft::Failure::Store { action: "read the Raft log", cause }))
    })?;
    match (identity.has_log, records.is_empty()) {
        (true, true) => Err(ServerError::settings(
            "the `log_store` is empty, and a server that forgets its votes can lose writes. \
             Give it the store that it had, or an empty `data_dir` to join as a new server",
        )),
        (false, false) => Err(ServerError::settings(
            "the `log_store` holds another server's log. \
             Give it the `data_dir` that it had, which holds its id and keys, or an empty store",
        )),
        (true, false) | (false, true) => Ok(()),
    }
}

/// Moves the log of the stopped server in `folder` to the backend `to`, and returns the backend
/// that it was in.
///
/// The copy is checked before the original is deleted. After a crash or an error, call this again.
pub fn migrate_backend(folder: &Path, to: LogBackend) -> Result<LogBackend, ServerError> {
    let log = Identity::read(folder)?.and_then(|identity| identity.log_folder());
    let log = log.ok_or_else(|| ServerError::data(folder, "it holds no server"))?;
    raft::migrate(&log, to).map_err(|error| ServerError::data(&log, error))
}
