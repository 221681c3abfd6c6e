//! Keeping other users out of a client's folder.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use crate::{ClientConfig, ClientError};

/// Holds the records of allocations.
pub(crate) const RECORDS: &str = "allocs";
/// Holds a folder for each driver.
pub(crate) const DRIVERS: &str = "drivers";

/// Makes the client's folders, or tightens those that are there.
pub(crate) fn prepare(config: &ClientConfig) -> Result<(), ClientError> {
    let state_dir = &config.state_dir;
    // Tasks of other users must get to their own folders.
    let mode = if config.alloc_dir.starts_with(state_dir) { 0o711 } else { 0o700 };
    let folders = [
        (state_dir.clone(), mode),
        (state_dir.join(RECORDS), 0o700),
        (state_dir.join(DRIVERS), 0o700),
    ];
    for (folder, mode) in folders {
        make(&folder, mode).map_err(|error| {
            ClientError::data(
                &folder,
                format!("cannot keep it for the agent's user alone: {error}"),
            )
        })?;
    }
    passable()
        .create(&config.alloc_dir)
        .map_err(|error| ClientError::data(&config.alloc_dir, error))
}

/// The folders above may hold `alloc_dir` too.
fn passable() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o711);
    builder
}

fn make(folder: &Path, mode: u32) -> io::Result<()> {
    passable().create(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(mode))
}
