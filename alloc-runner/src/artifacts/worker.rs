//! The process that downloads, clones and unpacks one artifact, without the agent's rights.
//!
//! It reads a [`Request`] as one line of JSON, leaves the artifact at [`OUTPUT`] in its scratch
//! folder, and exits with 0. If it fails, it prints the cause. It ends once its input is closed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use drover_model::job::Labels;
use serde::{Deserialize, Serialize};

use super::confinement::Confinement;
use super::source::Source;
use super::unpack::{Format, Unpacker};
use super::{ArtifactLimits, git, subfolder, web};
use crate::Place;

pub(super) const PROGRAM_NAME: &str = "drover-fetch";
/// The file or folder that is to become the artifact's destination.
pub(super) const OUTPUT: &str = "output";
/// Where an archive is unpacked while it is not known which of its folders is wanted.
const WHOLE: &str = "whole";

static EMBEDDED: AtomicBool = AtomicBool::new(false);

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) source: String,
    pub(super) options: Labels,
    pub(super) headers: Labels,
    pub(super) insecure: bool,
    /// Whether a single file is the destination itself, and not put into it.
    pub(super) is_file: bool,
    pub(super) limits: ArtifactLimits,
    pub(super) confinement: Confinement,
}

/// Whether this program turns into a worker on request.
pub(super) fn is_embedded() -> bool {
    EMBEDDED.load(Ordering::Relaxed)
}

/// Fetches an artifact and exits if this process was started for that; otherwise returns at once.
pub(crate) fn run_if_requested() {
    if std::env::args_os().next().as_deref() != Some(OsStr::new(PROGRAM_NAME)) {
        return EMBEDDED.store(true, Ordering::Relaxed);
    }
    let outcome = serve().inspect_err(|error| {
        let _agent_may_be_gone = writeln!(io::stdout(), "{error}");
    });
    std::process::exit(outcome.is_err().into());
}

fn serve() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let request: Request = serde_json::from_str(&line).map_err(|_| {
        io::Error::other("the worker's program is of another release than the agent")
    })?;
    let scratch = request
        .confinement
        .enter()
        .map_err(|error| io::Error::other(format!("cannot confine the download: {error}")))?;
    std::thread::Builder::new().spawn(end_with_agent)?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(fetch(request, &scratch))
}

/// The worker leads a process group, which git is in too.
fn end_with_agent() {
    let _closed_either_way = io::copy(&mut io::stdin(), &mut io::sink());
    let _cannot_fail = rustix::process::kill_current_process_group(rustix::process::Signal::KILL);
}

async fn fetch(request: Request, scratch: &Path) -> io::Result<()> {
    let Request { source, options, headers, insecure, is_file, limits, confinement: _ } = request;
    let source = Source::parse(&source, options)?;
    let root = Place::at(scratch);
    let mut unpacker = Unpacker::new(root.join(OUTPUT)?, limits, None);
    let mut take_from = |tree: Place| {
        unpacker.within(subfolder::resolve(&tree.path(), &source.subfolder)?).tree(&tree)
    };
    if source.is_git {
        git::clone(&source, scratch)?;
        return take_from(root.join(git::TREE)?);
    }
    let (format, name) = Format::of(&source.file_name(), source.option("archive"))?;
    let file = scratch.join("download");
    let download = web::download(&source, &headers, insecure, limits.download_bytes, &file);
    tokio::time::timeout(limits.http_timeout, download)
        .await
        .map_err(|_| io::Error::other("it took too long"))??;
    let name = if is_file { "" } else { source.option("filename").unwrap_or(&name) };
    if subfolder::is_pattern(&source.subfolder) {
        Unpacker::new(root.join(WHOLE)?, limits, None).file(File::open(file)?, format, name)?;
        return take_from(root.join(WHOLE)?);
    }
    unpacker.within(&source.subfolder).file(File::open(file)?, format, name)
}
