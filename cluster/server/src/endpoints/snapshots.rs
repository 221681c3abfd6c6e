//! Saving the state to a file, and putting a saved one in its place.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use drover_model::{Index, KeyId, RequestId, Secret, Timestamp};
use drover_rpc::calls::{Chunk, RestoreSnapshot, SaveSnapshot};
use drover_rpc::tasks::outcome;
use drover_rpc::{CallError, Response};
use drover_state::State;
use drover_state::Store;
use drover_state::command::RestorePiece;
use futures_util::{TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::ServerConfig;
use crate::archive::{self, Header, SnapshotInfo};
use crate::cluster::Directory;
use crate::cluster::{Feature, parse_version};
use crate::keyring;
use crate::keyring::Keyring;
use crate::log::Log;
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};
use crate::upkeep::Upkeep;

/// A restore holds the whole file in memory.
const LARGEST_FILE: usize = 4 << 30;
/// A timeout, so that a vanished sender does not hold memory, nor a reader its thread.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Each save takes a thread, and keeps its snapshot of the state in memory.
const SAVES_AT_ONCE: usize = 4;

uses! {
    struct Snapshots {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        directory: Arc<Directory>,
        upkeep: Arc<Upkeep>,
        keyring: Keyring,
    }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.raw(Snapshots::save);
    endpoints.on(Snapshots::restore);
}

struct Chunks(mpsc::Sender<Result<Chunk, CallError>>, Handle);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = Chunk { data: bytes.to_vec(), ..Chunk::default() };
        match self.1.block_on(self.0.send_timeout(Ok(chunk), LONGEST_PAUSE)) {
            Ok(()) => Ok(bytes.len()),
            Err(_) => Err(io::Error::other("the snapshot is no longer being read")),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Snapshots {
    async fn save(
        self,
        call: SaveSnapshot,
        CallContext { caller, .. }: CallContext,
    ) -> Result<Response, CallError> {
        static TURNS: Semaphore = Semaphore::const_new(SAVES_AT_ONCE);
        let turn = TURNS.acquire().await.map_err(CallError::internal)?;
        let state = self.store.snapshot();
        let config = &self.config;
        // The key opens every variable and signs any identity, which `snapshot-save` does not allow.
        let wrapping_keys = if call.redact {
            Vec::new()
        } else if caller.rights.is_management() {
            self.keys_of(&state).await
        } else {
            tracing::warn!(
                "a snapshot is saved without the wrapping key, which takes a management token"
            );
            Vec::new()
        };
        let info = SnapshotInfo {
            region: config.region.clone(),
            index: state.index(),
            time: Timestamp::now(),
            version: config.version.clone(),
            ..SnapshotInfo::default()
        };
        let (chunks, mut written) = mpsc::channel(4);
        let mut response =
            Response::many(stream::poll_fn(move |context| written.poll_recv(context)));
        response.meta.index = info.index;
        let header = Header { info, wrapping_keys };
        let out = Chunks(chunks.clone(), Handle::current());
        let threads = Handle::current();
        self.directory.tasks().spawn(&threads, "saving a snapshot", async move {
            let written = spawn_blocking(move || archive::write(&state, &header, out)).await;
            drop(turn);
            if let Some(Err(error)) = outcome(written) {
                let _reader_may_be_gone = chunks.send(Err(CallError::internal(error))).await;
            }
        });
        Ok(response)
    }

    /// A key that is lost must not keep all else from being saved.
    async fn keys_of(&self, state: &State) -> Vec<(KeyId, Secret)> {
        let mut keys = Vec::new();
        for id in keyring::wrapping_keys(state) {
            match self.keyring.find(id).await {
                Ok(key) => keys.push((id, key)),
                Err(error) => {
                    tracing::warn!("a snapshot is saved without wrapping key {id}: {error}")
                }
            }
        }
        keys
    }

    async fn restore(
        self,
        call: RestoreSnapshot,
        context: CallContext,
    ) -> Result<Index, CallError> {
        let mut upload =
            context.upload.ok_or_else(|| CallError::invalid("no snapshot follows the call"))?;
        let mut file = Vec::new();
        let stalled = |_| {
            let seconds = LONGEST_PAUSE.as_secs();
            CallError::invalid(format!("no more of the snapshot has arrived for {seconds} s"))
        };
        while let Some(piece) =
            timeout(LONGEST_PAUSE, upload.try_next()).await.map_err(stalled)??
        {
            file.extend(piece);
            if file.len() > LARGEST_FILE {
                return Err(CallError::invalid("a snapshot file is limited to 4 GiB"));
            }
        }
        let restore = RequestId::random(&mut rand::rng());
        let opening = spawn_blocking(move || {
            archive::open(&file).map(|(header, state)| {
                (header, RestorePiece::of(restore, state).collect::<Vec<_>>())
            })
        });
        let (header, pieces) =
            opening.await.map_err(CallError::internal)?.map_err(CallError::invalid)?;
        // An older server could fail to read it, refuse it alone, and go on with another state.
        let version = parse_version(&header.info.version).min(parse_version(&self.config.version));
        if version >= [0, 2, 0] {
            self.log.supports(&Feature::new("restoring this snapshot", version))?;
        }
        self.log.ensure_named().await?;
        self.install_keys(header, call.allow_missing_key).await?;
        let under_way = self.upkeep.begin_restore().await;
        let mut index = Index(0);
        for piece in pieces {
            index = self.log.write(None, piece).await?.index;
        }
        under_way.finish();
        tracing::warn!("the state has been restored from a snapshot, at index {index}");
        Ok(index)
    }

    /// Gives a quorum the keys first, so that no failure leaves a restored state without them.
    async fn install_keys(&self, header: Header, allow_missing: bool) -> Result<(), CallError> {
        let Header { info, wrapping_keys: mut keys } = header;
        let mut missing = Vec::new();
        for id in info.missing_keys {
            match self.keyring.find(id).await {
                Ok(key) => keys.push((id, key)),
                Err(_) => missing.push(format!("{id}.key")),
            }
        }
        if !missing.is_empty() && !allow_missing {
            return Err(CallError::invalid(format!(
                "the snapshot was not restored: its variables and identities need a wrapping key that \
             neither it nor a server has. Copy {} from `server/keystore` in the data folder of a \
             server of the old cluster to the same place on any server here, and restore again. If \
             the key is lost, restore with -allow-missing-key (`allow_missing_key` in the API), \
             which gives up the variables",
                missing.join(" and ")
            )));
        }
        for (id, key) in &keys {
            self.keyring.replicate(*id, key).await?;
        }
        Ok(())
    }
}
