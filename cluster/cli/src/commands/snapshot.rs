//! `operator snapshot`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use drover_server::{SnapshotInfo, inspect_snapshot};
use http::Method;

use super::done;
use crate::api::Client;
use crate::show::{self, row, say};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Snapshot {
    /// Write a snapshot of the region's state to a file
    Save {
        /// Take any server's copy, as when there is no leader
        #[arg(long)]
        stale: bool,
        /// Leave out the key to the variables, which must then be backed up apart
        #[arg(long)]
        redact: bool,
        /// The file
        file: PathBuf,
    },
    /// Check a snapshot, and say what it holds
    Inspect {
        /// The file
        file: PathBuf,
    },
    /// Replace the region's state with a snapshot
    Restore {
        /// Go ahead without the key, although the variables cannot be read without it
        #[arg(long)]
        allow_missing_key: bool,
        /// The file
        file: PathBuf,
    },
}

impl Snapshot {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::Save { stale, redact, file } => {
                let request = api.get("operator/snapshot").with("stale", stale);
                let bytes = request.with("redact", redact).bytes().await?;
                let info = inspect_snapshot(&bytes)?;
                ensure!(
                    !redact || info.included_keys.is_empty(),
                    "the agent is too old for -redact, so nothing was written; ask a newer one"
                );
                if !redact && !info.missing_keys.is_empty() {
                    show::complain(format_args!(
                        "warning: the snapshot lacks a key that its variables or identities need, so restoring it in a new cluster will need {}. Only a management token gets the key, and only from servers that have it and are of version 0.2.0 or later",
                        missing_files(&info)
                    ));
                }
                replace(&file, &bytes)
                    .with_context(|| format!("cannot write {}", file.display()))?;
                done(format_args!(
                    "State file written to {}, at index {}",
                    file.display(),
                    info.index
                ))
            }
            Self::Inspect { file } => {
                let (bytes, info) = open(&file)?;
                show::fields(&[
                    ("Region", &info.region),
                    ("Index", &info.index),
                    ("Created", &show::time(info.time)),
                    ("Version", &info.version),
                    ("Size", &bytes.len()),
                    ("Wrapping Key", &key_status(&info)),
                ]);
                say!("");
                show::table(
                    "Type|Count",
                    info.records.iter().map(|(kind, count)| row![kind, count]),
                );
                if let Some(fault) = &info.inconsistency {
                    bail!(
                        "the snapshot can be restored, but its state contradicts itself: {fault}. `system reconcile summaries` mends a count; please report anything else"
                    );
                }
                Ok(0)
            }
            Self::Restore { allow_missing_key, file } => {
                let (bytes, info) = open(&file)?;
                let request = api.request(Method::PUT, "operator/snapshot").body(bytes);
                request.with("allow_missing_key", allow_missing_key).send().await?;
                if allow_missing_key && !info.missing_keys.is_empty() {
                    show::complain(format_args!(
                        "warning: what is sealed with {} cannot be read or signed with until a server has that key. If it is lost, `operator root keyring rotate -now` makes a key for new ones",
                        missing_files(&info)
                    ));
                }
                done(format_args!("Snapshot Restored"))
            }
        }
    }
}

fn key_status(info: &SnapshotInfo) -> String {
    let missing = missing_files(info);
    match (info.included_keys.is_empty(), info.missing_keys.is_empty()) {
        (true, true) => "none is needed".to_owned(),
        (false, true) => "included".to_owned(),
        (true, false) => format!("not included; a new cluster needs {missing}"),
        (false, false) => {
            format!("included, but for older variables a new cluster also needs {missing}")
        }
    }
}

fn missing_files(info: &SnapshotInfo) -> String {
    let files = info.missing_keys.iter().map(|id| format!("server/keystore/{id}.key"));
    files.collect::<Vec<_>>().join(" and ")
}

fn open(file: &Path) -> Result<(Vec<u8>, SnapshotInfo)> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    inspect_snapshot(&bytes).with_context(|| file.display().to_string()).map(|info| (bytes, info))
}

/// An earlier backup stays until the new one is whole. It holds secrets, so it is its owner's alone.
fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let draft = path.with_added_extension("tmp");
    // One that is left over would keep its own mode, or could be a link.
    let _usually_absent = fs::remove_file(&draft);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)
}
