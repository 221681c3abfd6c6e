//! The API on a Unix socket that only the agent's own user can reach.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_rpc::tasks::outcome;
use drover_rpc::threads;
use futures_util::FutureExt;
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use crate::agent::Parts;
use crate::http::{self, ConnectionSlot, Entrance};

const FOLDER: &str = "agent-socket";
const NAME: &str = "api.sock";

/// The socket's file and folder, which go when this is dropped.
pub(crate) struct PrivateSocket {
    folder: PathBuf,
}

impl PrivateSocket {
    /// The caller must hold the lock on `data_dir`.
    pub(crate) fn open(data_dir: &Path) -> io::Result<(Self, UnixListener)> {
        if data_dir.to_str().is_none() {
            return Err(io::Error::other("its path is not UTF-8"));
        }
        let socket = Self { folder: data_dir.join(FOLDER) };
        // Always a new folder, since one that is there may belong to somebody else.
        socket.remove();
        DirBuilder::new().mode(0o700).create(&socket.folder)?;
        // Through its folder, since a socket's path holds only 108 bytes.
        let folder = File::open(&socket.folder)?;
        let requests = threads::requests();
        let _there = requests.enter();
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()))?;
        Ok((socket, listener))
    }

    pub(crate) fn url(&self) -> String {
        format!("unix://{}", self.folder.join(NAME).display())
    }

    fn remove(&self) {
        let _may_be_absent = fs::remove_file(self.folder.join(NAME));
        let _may_be_absent = fs::remove_dir(&self.folder);
    }
}

impl Drop for PrivateSocket {
    fn drop(&mut self) {
        self.remove();
    }
}

/// A panic in a request goes on here.
pub(crate) async fn serve(parts: Arc<Parts>, listener: UnixListener) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next().map(|ended| ended.map(outcome)) => continue,
        };
        match accepted {
            Ok((socket, _)) => {
                let (parts, slot) = (Arc::clone(&parts), ConnectionSlot::new(()));
                connections.spawn(http::converse(parts, Entrance::Owner, slot, socket));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection on the agent's socket: {error}");
                tokio::time::sleep(http::ACCEPT_PAUSE).await;
            }
        }
    }
}
