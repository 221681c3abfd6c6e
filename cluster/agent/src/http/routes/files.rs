//! An allocation's files and logs, from whichever node has them.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_rpc::Items;
use drover_rpc::calls::{Chunk, FileEntry, ListFiles, ReadFile, ReadLog, Span, StatFile};
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::fs::FileType;
use serde_json::{Value, json};

use crate::http::reply::{Refusal, Reply};
use crate::http::request::{Api, Verb::Get};
use crate::http::router::Router;
use crate::http::view::{Date, with};

/// An empty frame this often keeps proxies from closing a quiet stream.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/client/fs/ls/:alloc", |api| async move {
        Ok(Reply::json(
            &api.call(ListFiles::new(api.id("alloc")?, path(&api)))
                .await?
                .iter()
                .map(entry)
                .collect::<Value>(),
        ))
    });
    router.on(Get, "/v1/client/fs/stat/:alloc", |api| async move {
        let file = api.call(StatFile::new(api.id("alloc")?, path(&api))).await?;
        let is_regular = FileType::from_raw_mode(file.mode) == FileType::RegularFile;
        let is_text = is_regular && begins_as_text(&api).await.unwrap_or(false);
        let kind = if is_text { "text/plain; charset=utf-8" } else { "application/octet-stream" };
        Ok(Reply::json(&with(entry(&file), json!({ "ContentType": kind }))))
    });
    router.on(
        Get,
        "/v1/client/fs/cat/:alloc",
        |api| async move { read(&api, false).await.map(plain) },
    );
    router.on(Get, "/v1/client/fs/readat/:alloc", |api| async move {
        read(&api, false).await.map(plain)
    });
    router.on(Get, "/v1/client/fs/stream/:alloc", |api| async move {
        let chunks = read(&api, api.text("follow").is_none() || api.flag("follow")?).await?;
        Ok(if api.flag("plain")? { plain(chunks) } else { framed(chunks) })
    });
    router.on(Get, "/v1/client/fs/logs/:alloc", |api| async move {
        let call = ReadLog {
            alloc: api.id("alloc")?,
            task: api
                .text("task")
                .ok_or_else(|| Refusal::invalid("the request needs a `task`"))?
                .to_owned(),
            stderr: either(&api, "type", ["stdout", "stderr"])?
                .ok_or_else(|| Refusal::invalid("the request needs a `type`: stdout or stderr"))?,
            span: span(&api)?,
        };
        let chunks = api.stream(call).await?;
        Ok(if api.flag("plain")? { plain(chunks) } else { framed(chunks) })
    });
}

fn path(api: &Api) -> String {
    api.text("path").unwrap_or("/").to_owned()
}

/// Viewers show only a file whose type says that it is text.
async fn begins_as_text(api: &Api) -> Result<bool, Refusal> {
    let call = ReadFile { limit: Some(512), ..ReadFile::new(api.id("alloc")?, path(api)) };
    let start: Vec<u8> = api.stream(call).await?.map_ok(|chunk| chunk.data).try_concat().await?;
    Ok(!start.contains(&0))
}

async fn read(api: &Api, follow: bool) -> Result<Items<Chunk>, Refusal> {
    let mut call = ReadFile {
        alloc: api.id("alloc")?,
        path: path(api),
        span: span(api)?,
        limit: api.parse("limit")?.filter(|&limit| limit > 0),
    };
    call.span.follow = follow;
    api.stream(call).await
}

/// Whether a parameter is the second of two words.
fn either(api: &Api, name: &str, words: [&str; 2]) -> Result<Option<bool>, Refusal> {
    match api.text(name) {
        Some(word) if !words.contains(&word) => {
            Err(Refusal::invalid(format!("`{name}` must be {} or {}", words[0], words[1])))
        }
        word => Ok(word.map(|word| word == words[1])),
    }
}

fn span(api: &Api) -> Result<Span, Refusal> {
    Ok(Span {
        offset: api.parse("offset")?.unwrap_or(0),
        follow: api.flag("follow")?,
        from_end: either(api, "origin", ["start", "end"])?.unwrap_or(false),
    })
}

fn entry(file: &FileEntry) -> Value {
    let kind = match FileType::from_raw_mode(file.mode) {
        FileType::Directory => 'd',
        FileType::Symlink => 'L',
        FileType::Fifo => 'p',
        FileType::Socket => 'S',
        _ => '-',
    };
    let rights = "rwxrwxrwx"
        .chars()
        .zip((0..9).rev())
        .map(|(letter, bit)| if file.mode >> bit & 1 == 1 { letter } else { '-' });
    let mode: String = std::iter::once(kind).chain(rights).collect();
    json!({
        "Name": file.name, "IsDir": kind == 'd', "Size": file.size, "FileMode": mode,
        "ModTime": Date(file.modified),
    })
}

/// A task's files are never served as anything that a browser would run.
pub(super) fn plain(chunks: Items<Chunk>) -> Reply {
    Reply::stream("text/plain; charset=utf-8", chunks.map_ok(|chunk| chunk.data.into()))
        .header("x-content-type-options", "nosniff")
}

/// One object follows the other with nothing between them, since clients cut them at each `}`.
pub(super) fn framed(chunks: Items<Chunk>) -> Reply {
    let frames = stream::unfold(chunks, |mut chunks| async move {
        let frame = match tokio::time::timeout(HEARTBEAT, chunks.next()).await {
            Ok(chunk) => chunk?.map(|Chunk { file, offset, data, .. }| {
                json!({
                    "File": file, "Offset": offset + data.len() as u64,
                    "Data": BASE64_STANDARD.encode(data),
                })
            }),
            Err(_) => Ok(json!({})),
        };
        Some((frame.map(|frame| frame.to_string().into()), chunks))
    });
    Reply::stream("application/json", frames)
}
