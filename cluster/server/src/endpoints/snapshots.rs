//! Saving the state to a file, and putting a saved one in its place.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use drover_model::{Index, RequestId, Timestamp};
use drover_rpc::calls::{Chunk, RestoreSnapshot, SaveSnapshot};
use drover_rpc::{CallError, Response};
use drover_state::command::RestorePiece;
use futures_util::{TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::archive::{self, SnapshotInfo};
use crate::pipeline::{Asked, Endpoints};
use crate::server::Core;

/// A restore holds the whole file in memory.
const LARGEST_FILE: usize = 4 << 30;
/// So that a sender that has vanished does not keep that memory.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.raw(save);
    endpoints.on(restore);
}

struct Chunks(mpsc::Sender<Result<Chunk, CallError>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut chunk = Chunk::default();
        chunk.data = bytes.to_vec();
        self.0
            .blocking_send(Ok(chunk))
            .map(|()| bytes.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn save(core: Arc<Core>, _: SaveSnapshot, _: Asked) -> Result<Response, CallError> {
    let (state, config) = (core.store.snapshot(), &core.config);
    let info = SnapshotInfo {
        region: config.region.clone(),
        index: state.index(),
        time: Timestamp::now(),
        version: config.version.clone(),
        ..SnapshotInfo::default()
    };
    let (chunks, mut written) = mpsc::channel(4);
    let mut response = Response::many(stream::poll_fn(move |context| written.poll_recv(context)));
    response.meta.index = info.index;
    tokio::task::spawn_blocking(move || {
        if let Err(error) = archive::write(&state, &info, Chunks(chunks.clone())) {
            let _reader_may_be_gone = chunks.blocking_send(Err(CallError::internal(error)));
        }
    });
    Ok(response)
}

async fn restore(core: Arc<Core>, _: RestoreSnapshot, context: Asked) -> Result<Index, CallError> {
    let (mut upload, mut file) = (
        context.upload.ok_or_else(|| CallError::invalid("no snapshot follows the call"))?,
        Vec::new(),
    );
    let stalled = |_| {
        let seconds = LONGEST_PAUSE.as_secs();
        CallError::invalid(format!("no more of the snapshot has arrived for {seconds} s"))
    };
    while let Some(piece) = timeout(LONGEST_PAUSE, upload.try_next()).await.map_err(stalled)?? {
        file.extend(piece);
        if file.len() > LARGEST_FILE {
            return Err(CallError::invalid("a snapshot file is limited to 4 GiB"));
        }
    }
    let restore = RequestId::random(&mut rand::rng());
    let pieces = tokio::task::spawn_blocking(move || {
        archive::open(&file).map(|(_, state)| RestorePiece::of(restore, state).collect::<Vec<_>>())
    });
    let mut index = Index(0);
    for piece in pieces.await.map_err(CallError::internal)?.map_err(CallError::invalid)? {
        index = core.log.write(None, piece).await?.index;
    }
    tracing::warn!("the state has been restored from a snapshot, at index {index}");
    Ok(index)
}
