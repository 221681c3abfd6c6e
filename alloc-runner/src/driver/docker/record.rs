//! What an agent needs in order to adopt a container.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::DriverError;

/// What is kept on disk about one run, from before its container starts.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub(super) format: u32,
    pub(super) id: String,
    pub(super) image: String,
    pub(super) has_terminal: bool,
    pub(super) advertises_ipv6: bool,
    pub(super) logs: Option<(PathBuf, String, u64, u64)>,
    /// For each stream, the time of the last entry that was copied, and how many had that time.
    pub(super) copied: [(i64, u32); 2],
}

impl Record {
    pub(super) const FORMAT: u32 = 1;

    pub(super) fn read(file: &Path) -> Result<Option<Self>, DriverError> {
        let unusable = |cause: &dyn std::fmt::Display| {
            DriverError::Fatal(format!("cannot use {}: {cause}", file.display()))
        };
        match std::fs::read(file).map(|bytes| serde_json::from_slice::<Self>(&bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(Ok(record)) if record.format > Self::FORMAT => {
                Err(unusable(&"a newer release has written it"))
            }
            read => {
                read.map_err(|error| unusable(&error))?.map(Some).map_err(|error| unusable(&error))
            }
        }
    }

    pub(super) fn write(&self, file: &Path) -> io::Result<()> {
        replace_file(file, self)
    }
}

/// Readers find either the old content or the new.
pub(super) fn replace_file(file: &Path, content: &impl Serialize) -> io::Result<()> {
    let draft = file.with_added_extension("new");
    std::fs::write(&draft, serde_json::to_vec(content)?)?;
    std::fs::rename(draft, file)
}
