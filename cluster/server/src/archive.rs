//! The file that `operator snapshot save` writes.
//!
//! It is a line `drover-backup 1`, a line of JSON about it, the state, and the SHA-256 of all that.
//! The line of JSON also has the wrapping keys, unless they were left out.

use std::collections::BTreeMap;
use std::io::{self, Write};

use drover_model::{Index, KeyId, Secret, Timestamp};
use drover_state::{Inconsistency, State};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::keyring::needed_wrapping_keys;

const MAGIC: &str = "drover-backup ";
const FORMAT_VERSION: u32 = 1;
const CHECKSUM_BYTES: usize = 32;

/// What a snapshot file holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotInfo {
    /// The region that it was taken of.
    pub region: String,
    /// The last write that it holds.
    pub index: Index,
    /// When it was taken.
    pub time: Timestamp,
    /// The version of the server that took it.
    pub version: String,
    /// How many records of each kind it holds.
    #[serde(skip)]
    pub records: BTreeMap<String, usize>,
    /// The wrapping keys that are in it. Whoever has the file can read its variables with them.
    #[serde(skip)]
    pub included_keys: Vec<KeyId>,
    /// The wrapping keys that its variables and identities need, and that are not in it.
    #[serde(skip)]
    pub missing_keys: Vec<KeyId>,
    /// An inconsistency found in its state, if any. The snapshot can still be restored.
    #[serde(skip)]
    pub inconsistency: Option<Inconsistency>,
}

/// A file's line of JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    #[serde(flatten)]
    pub(crate) info: SnapshotInfo,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) wrapping_keys: Vec<(KeyId, Secret)>,
}

/// Why a snapshot file cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ArchiveError {
    /// The file is not a Drover snapshot.
    #[error("it is not a Drover snapshot")]
    Foreign,
    /// It has this format version, which a later release wrote.
    #[error("the snapshot has format version {0}, and this build reads up to {FORMAT_VERSION}")]
    Newer(u32),
    /// The file is corrupt.
    #[error("the snapshot is damaged: {0}")]
    Damaged(String),
}

/// Checks a whole snapshot file, and says what it holds.
pub fn inspect_snapshot(file: &[u8]) -> Result<SnapshotInfo, ArchiveError> {
    open(file).map(|(header, _)| header.info)
}

/// A table's name for people: `Root Keys` for `root_keys`.
fn title(table: &str) -> String {
    let in_full = match table {
        "allocs" => "allocations",
        "evals" => "evaluations",
        "pools" => "node_pools",
        other => other,
    };
    let words = in_full.split('_').filter_map(|word| word.split_at_checked(1));
    Vec::from_iter(words.map(|(first, rest)| first.to_uppercase() + rest)).join(" ")
}

/// Checks a snapshot file, and returns its header and the encoded state.
pub(crate) fn open(file: &[u8]) -> Result<(Header, &[u8]), ArchiveError> {
    let damaged = |cause: &dyn ToString| ArchiveError::Damaged(cause.to_string());
    let (content, checksum) = file.split_at(file.len().saturating_sub(CHECKSUM_BYTES));
    let mut parts = content.splitn(3, |&byte| byte == b'\n');
    let version = parts
        .next()
        .and_then(|line| str::from_utf8(line).ok()?.strip_prefix(MAGIC)?.parse::<u32>().ok());
    match version.ok_or(ArchiveError::Foreign)? {
        version if version > FORMAT_VERSION => return Err(ArchiveError::Newer(version)),
        _ if Sha256::digest(content).as_slice() != checksum => {
            return Err(damaged(&"its checksum does not match"));
        }
        _ => {}
    }
    let Header { mut info, wrapping_keys } =
        serde_json::from_slice(parts.next().unwrap_or_default())
            .map_err(|error| damaged(&error))?;
    let body = parts.next().unwrap_or_default();
    let state = State::read_snapshot(body).map_err(|error| damaged(&error))?;
    info.records = state.counts().map(|(table, count)| (title(table), count)).collect();
    info.inconsistency = state.check().err();
    info.included_keys = wrapping_keys.iter().map(|(id, _)| *id).collect();
    let needed = needed_wrapping_keys(&state).into_iter();
    info.missing_keys = needed.filter(|id| !info.included_keys.contains(id)).collect();
    Ok((Header { info, wrapping_keys }, body))
}

pub(crate) fn write(state: &State, header: &Header, out: impl Write) -> io::Result<()> {
    let mut summed = io::BufWriter::with_capacity(256 << 10, Summed(out, Sha256::new()));
    writeln!(summed, "{MAGIC}{FORMAT_VERSION}\n{}", serde_json::to_string(header)?)?;
    state.write_snapshot(&mut summed).map_err(io::Error::other)?;
    let Summed(mut out, sum) = summed.into_inner().map_err(io::IntoInnerError::into_error)?;
    out.write_all(&sum.finalize())
}

struct Summed<W>(W, Sha256);

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.1.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
