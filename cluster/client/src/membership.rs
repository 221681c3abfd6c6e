//! Which cluster the node belongs to, as its folder records it, and the request to move to another.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use drover_model::Membership;
use tokio::sync::watch;

use crate::client::{Core, lock};
use crate::identity::Identity;
use crate::{ClientError, state_file};

const FILE: &str = "cluster.json";
const MOVE_FILE: &str = "move-requested";
/// The index changes with every order, and is written no more often than this.
const PAUSE: Duration = Duration::from_secs(1);

/// Lets the node in `state_dir` join whichever cluster it reaches next, whether its agent runs or not.
///
/// It then stops the allocations that this cluster does not know, and deletes their folders.
pub fn request_move(state_dir: &Path) -> Result<(), ClientError> {
    Identity::check_exists(state_dir)?;
    let path = state_dir.join(MOVE_FILE);
    std::fs::write(&path, "").map_err(|error| ClientError::data(&path, error))
}

pub(crate) struct MembershipFile {
    state_dir: PathBuf,
    latest: watch::Sender<Option<Membership>>,
    /// Held during a write.
    writing: Arc<Mutex<()>>,
}

impl MembershipFile {
    pub(crate) fn open(state_dir: &Path) -> Result<Self, ClientError> {
        let path = state_dir.join(FILE);
        let stored = match state_file::read(&path) {
            // Without it the node is still taken by the servers that know its secret.
            Err(error)
                if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) =>
            {
                tracing::warn!("{} is damaged: {error}", path.display());
                None
            }
            read => read.map_err(|error| ClientError::data(&path, error))?,
        };
        let latest = watch::Sender::new(stored);
        Ok(Self { state_dir: state_dir.to_owned(), latest, writing: Arc::default() })
    }

    pub(crate) fn get(&self) -> Option<Membership> {
        self.latest.borrow().clone()
    }

    /// Waits for the disk only if the cluster is another, so that no work starts under the old name.
    pub(crate) async fn remember(&self, membership: Membership) {
        let lineage = membership.lineage;
        let before = self.latest.send_replace(Some(membership));
        if before.is_none_or(|before| before.lineage != lineage) {
            let _is_tried_again_and_logged = self.write().await;
        }
    }

    async fn write(&self) -> io::Result<()> {
        let path = self.state_dir.join(FILE);
        let latest = self.latest.subscribe();
        let writing = Arc::clone(&self.writing);
        let write = move || {
            let _writing = lock(&writing);
            let membership = latest.borrow().clone();
            membership.map_or(Ok(()), |membership| state_file::write(&path, &membership))
        };
        tokio::task::spawn_blocking(write).await?
    }

    pub(crate) fn is_move_requested(&self) -> bool {
        self.state_dir.join(MOVE_FILE).exists()
    }

    /// Returns whether the request is gone.
    pub(crate) fn end_move(&self) -> bool {
        let path = self.state_dir.join(MOVE_FILE);
        if let Err(error) = std::fs::remove_file(&path).or_else(ignore_absence) {
            tracing::error!(
                "cannot delete {}, which lets any cluster take the node: {error}",
                path.display()
            );
        }
        !self.is_move_requested()
    }

    /// Writes what has yet to be, before the client ends.
    pub(crate) async fn flush(&self) {
        if let Err(error) = self.write().await {
            tracing::warn!("cannot write {FILE} in {}: {error}", self.state_dir.display());
        }
    }
}

fn ignore_absence(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

pub(crate) async fn keep_stored(core: Arc<Core>) {
    let file = &core.membership;
    let mut latest = file.latest.subscribe();
    let mut has_failed = false;
    latest.mark_changed();
    while has_failed || latest.changed().await.is_ok() {
        let written = file.write().await;
        if let Some(error) = written.as_ref().err().filter(|_| !has_failed) {
            tracing::warn!("cannot write {FILE} in {}: {error}", file.state_dir.display());
        }
        has_failed = written.is_err();
        tokio::time::sleep(PAUSE).await;
    }
}
