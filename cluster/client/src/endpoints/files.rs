//! An allocation's files and logs.

use std::io::SeekFrom;
use std::sync::Arc;
use std::time::Duration;

use drover_alloc_runner::{FileError, FileInfo, LogStart, Stream as Output};
use drover_rpc::calls::{Chunk, FileEntry, ListFiles, ReadFile, ReadLog, StatFile};
use drover_rpc::{CallError, ErrorKind};
use futures_util::{Stream, stream};
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::{Endpoints, runner};
use crate::client::Core;

const CHUNK_BYTES: u64 = 64 << 10;
/// How often a followed file is looked at.
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

pub(super) fn add(endpoints: Endpoints) -> Endpoints {
    endpoints
        .on(|core, call: ListFiles| async move {
            Ok(runner(&core, call.alloc)?
                .files()
                .list(&call.path)
                .await
                .map_err(refusal)?
                .into_iter()
                .map(entry)
                .collect())
        })
        .on(|core, call: StatFile| async move {
            runner(&core, call.alloc)?.files().stat(&call.path).await.map(entry).map_err(refusal)
        })
        .on_stream(read_file)
        .on_stream(read_log)
}

fn entry(info: FileInfo) -> FileEntry {
    FileEntry { name: info.name, size: info.size, mode: info.mode, modified: info.modified }
}

fn chunk(file: String, offset: u64, data: Vec<u8>) -> Chunk {
    Chunk { file, offset, data }
}

fn refusal(error: FileError) -> CallError {
    match error {
        _ if error.is_not_found() => CallError::not_found(error),
        FileError::Escapes(_) | FileError::Secret(_) => CallError::new(ErrorKind::Denied, error),
        FileError::Io { .. } => CallError::internal(error),
        _ => CallError::invalid(error),
    }
}

async fn read_file(
    core: Arc<Core>,
    ReadFile { alloc, path, span, limit, .. }: ReadFile,
) -> Result<impl Stream<Item = Result<Chunk, CallError>>, CallError> {
    let runner = runner(&core, alloc)?;
    let mut file = runner.files().open(&path).await.map_err(refusal)?;
    let size = file.metadata().await.map_err(CallError::internal)?.len();
    let start =
        if span.from_end { size.saturating_sub(span.offset) } else { span.offset.min(size) };
    file.seek(SeekFrom::Start(start)).await.map_err(CallError::internal)?;
    Ok(stream::try_unfold(
        (file.take(limit.unwrap_or(u64::MAX)), start),
        move |(mut file, offset)| {
            let path = path.clone();
            let runner = runner.clone();
            async move {
                loop {
                    let may_grow = span.follow && !runner.report().status.is_terminal();
                    let mut data = Vec::new();
                    match (&mut file)
                        .take(CHUNK_BYTES)
                        .read_to_end(&mut data)
                        .await
                        .map_err(CallError::internal)?
                    {
                        0 if may_grow && file.limit() > 0 => tokio::time::sleep(FOLLOW_PAUSE).await,
                        0 => return Ok(None),
                        read => {
                            return Ok(Some((
                                chunk(path, offset, data),
                                (file, offset + read as u64),
                            )));
                        }
                    }
                }
            }
        },
    ))
}

async fn read_log(
    core: Arc<Core>,
    ReadLog { alloc, task, stderr, span, .. }: ReadLog,
) -> Result<impl Stream<Item = Result<Chunk, CallError>>, CallError> {
    let output = if stderr { Output::Stderr } else { Output::Stdout };
    let start = if span.from_end {
        LogStart::FromEnd(span.offset)
    } else {
        LogStart::FromStart(span.offset)
    };
    let reader =
        runner(&core, alloc)?.logs(&task, output, start, span.follow).await.map_err(refusal)?;
    Ok(stream::try_unfold(reader, |mut reader| async move {
        Ok(reader
            .next()
            .await
            .map_err(refusal)?
            .map(|piece| (chunk(piece.file, piece.offset, piece.data), reader)))
    }))
}
