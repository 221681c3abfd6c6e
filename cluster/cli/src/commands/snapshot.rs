//! `operator snapshot`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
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
        /// The file
        file: PathBuf,
    },
}

impl Snapshot {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::Save { stale, file } => {
                let bytes = api.get("operator/snapshot").with("stale", stale).bytes().await?;
                let info = inspect_snapshot(&bytes)?;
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
                ]);
                say!("");
                show::table(
                    "Type|Count",
                    info.records.iter().map(|(kind, count)| row![kind, count]),
                );
                Ok(0)
            }
            Self::Restore { file } => {
                api.request(Method::PUT, "operator/snapshot").body(open(&file)?.0).send().await?;
                done(format_args!("Snapshot Restored"))
            }
        }
    }
}

fn open(file: &Path) -> Result<(Vec<u8>, SnapshotInfo)> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    inspect_snapshot(&bytes).with_context(|| file.display().to_string()).map(|info| (bytes, info))
}

/// An earlier backup stays until the new one is whole. It holds secrets, so it is its owner's alone.
fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let draft = path.with_added_extension("tmp");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)
}
