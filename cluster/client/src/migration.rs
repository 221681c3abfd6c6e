//! Moving an ephemeral disk from one node to another, through the servers.

use std::io::{self, BufWriter, Cursor};
use std::time::Duration;

use async_trait::async_trait;
use drover_alloc_runner::{AllocContext, AllocHook, AllocRunner, HookError, Ownership};
use drover_model::{AllocId, TaskEventKind};
use drover_rpc::calls::{Chunk, ExportDisk};
use drover_rpc::{CallError, Options, Peer};
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use crate::retry::Retry;

const PIECE: usize = 64 << 10;
/// How long the other node may be out of reach.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) async fn export(runner: AllocRunner) -> impl Stream<Item = Result<Chunk, CallError>> {
    runner.wait().await;
    let (reader, writer) = tokio::io::duplex(PIECE);
    let writer = BufWriter::with_capacity(PIECE, SyncIoBridge::new(writer));
    let packing = spawn_blocking(move || runner.context().export_disk(writer));
    let pieces = ReaderStream::with_capacity(reader, PIECE)
        .map_ok(|bytes| Chunk { data: bytes.into(), ..Chunk::default() });
    pieces
        .chain(stream::once(packing).filter_map(|packed| async {
            packed.map_err(io::Error::from).flatten().err().map(Err)
        }))
        .map_err(CallError::internal)
}

#[derive(Clone)]
pub(crate) struct Migration(pub(crate) Peer);

impl Migration {
    async fn import(&self, context: &AllocContext, previous: AllocId) -> Result<(), CallError> {
        let pieces = self
            .0
            .stream(ExportDisk::new(previous, context.alloc().id), Options::default())
            .await?;
        let mut reader = SyncIoBridge::new(StreamReader::new(
            pieces.map_ok(|chunk| Cursor::new(chunk.data)).map_err(io::Error::other),
        ));
        let context = context.clone();
        // A failure of the sender comes after the archive's end.
        let unpacked = spawn_blocking(move || {
            context.import_disk(&mut reader).and_then(|()| io::copy(&mut reader, &mut io::sink()))
        })
        .await;
        unpacked.map_err(CallError::internal)?.map(drop).map_err(CallError::unreachable)
    }
}

/// Half of a database is worse than none.
fn empty(context: &AllocContext) -> io::Result<()> {
    let alloc = context.alloc();
    let dirs = context.dirs();
    for folder in alloc
        .group()
        .tasks
        .iter()
        .map(|task| dirs.task(&task.name).local)
        .chain([dirs.shared.join("data")])
    {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            if entry.file_type()?.is_dir() {
                std::fs::remove_dir_all(entry.path())
            } else {
                std::fs::remove_file(entry.path())
            }?;
        }
    }
    Ok(())
}

#[async_trait]
impl AllocHook for Migration {
    async fn prerun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        let alloc = context.alloc();
        let done = context.private_place("migrated");
        let Some(previous) =
            alloc.history().previous.filter(|_| alloc.group().ephemeral_disk.migrate)
        else {
            return Ok(());
        };
        if done.read(0).await.map_err(HookError::fatal)?.is_some() {
            return Ok(());
        }
        let say = |message: String| {
            context.emit(&TaskEventKind::Other {
                title: "Disk Migration".into(),
                message: message.into(),
            })
        };
        // A previous allocation on this node has handed its folders over already.
        if !context.dirs().root.with_file_name(previous.to_string()).exists() {
            say(format!("Waiting for allocation {} to end, and for its data", previous.short()));
            let mut retry = Retry::default();
            let mut deadline = None;
            while let Err(error) = self.import(context, previous).await {
                let context = context.clone();
                spawn_blocking(move || empty(&context))
                    .await
                    .map_err(HookError::fatal)?
                    .map_err(HookError::fatal)?;
                if !error.is_transient()
                    || Instant::now() > *deadline.get_or_insert(Instant::now() + PATIENCE)
                {
                    say(format!("Starting with an empty disk: {error}"));
                    break;
                }
                retry.after("migrate a disk", &error).await;
            }
        }
        done.write([], Ownership::mode(0o600)).await.map_err(HookError::fatal)
    }
}
