//! An allocation's files and logs, from whichever node has them.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_rpc::Items;
use drover_rpc::calls::{Chunk, FileEntry, ListFiles, ReadFile, ReadLog, Span, StatFile};
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::fs::FileType;
use serde_json::{Value, json};

use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb, id};
use crate::http::view::Date;

/// An empty frame this often keeps proxies from closing a quiet stream.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    let (Verb::Get, [action, alloc]) = (api.verb, path) else { return Err(api.no_route()) };
    let (alloc, file) = (id("alloc", alloc)?, api.text("path").unwrap_or("/").to_owned());
    match *action {
        "ls" => Ok(Reply::json(
            &api.call(ListFiles::new(alloc, file)).await?.iter().map(entry).collect::<Value>(),
        )),
        "stat" => Ok(Reply::json(&entry(&api.call(StatFile::new(alloc, file)).await?))),
        "cat" | "readat" | "stream" => {
            let mut call = ReadFile::new(alloc, file);
            (call.span, call.limit) = (span(api)?, api.parse("limit")?.filter(|&limit| limit > 0));
            call.span.follow =
                *action == "stream" && (api.text("follow").is_none() || call.span.follow);
            let chunks = api.stream(call).await?;
            Ok(if *action == "stream" && !api.flag("plain")? {
                framed(chunks)
            } else {
                plain(chunks)
            })
        }
        "logs" => {
            let mut call = ReadLog::new(
                alloc,
                api.text("task")
                    .ok_or_else(|| Refusal::invalid("the request needs a `task`"))?
                    .to_owned(),
            );
            call.stderr = either(api, "type", ["stdout", "stderr"])?
                .ok_or_else(|| Refusal::invalid("the request needs a `type`: stdout or stderr"))?;
            call.span = span(api)?;
            let chunks = api.stream(call).await?;
            Ok(if api.flag("plain")? { plain(chunks) } else { framed(chunks) })
        }
        _ => Err(api.no_route()),
    }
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
    let mut span = Span::default();
    (span.offset, span.follow) = (api.parse("offset")?.unwrap_or(0), api.flag("follow")?);
    span.from_end = either(api, "origin", ["start", "end"])?.unwrap_or(false);
    Ok(span)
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
    json!({ "Name": file.name, "IsDir": kind == 'd', "Size": file.size, "FileMode": mode, "ModTime": Date(file.modified) })
}

/// A task's files are never served as anything that a browser would run.
fn plain(chunks: Items<Chunk>) -> Reply {
    Reply::stream("text/plain; charset=utf-8", chunks.map_ok(|chunk| chunk.data.into()))
        .header("x-content-type-options", "nosniff")
}

fn framed(chunks: Items<Chunk>) -> Reply {
    let frames = stream::unfold(chunks, |mut chunks| async move {
        let frame = match tokio::time::timeout(HEARTBEAT, chunks.next()).await {
            Ok(chunk) => chunk?.map(|Chunk { file, offset, data, .. }| json!({ "File": file, "Offset": offset + data.len() as u64, "Data": BASE64_STANDARD.encode(data) })),
            Err(_) => Ok(json!({})),
        };
        Some((frame.map(|frame| format!("{frame}\n").into()), chunks))
    });
    Reply::stream("application/x-ndjson", frames)
}
