//! An allocation's data as an archive, for its successor on another node.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use super::ArtifactLimits;
use super::unpack::Unpacker;
use crate::{AllocContext, Place};

impl AllocContext {
    /// Writes a tar of `alloc/data` and each task's `local`. Its tasks must have ended. This blocks.
    pub fn export_disk(&self, writer: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(writer);
        let root = &self.dirs().root;
        let alloc = self.alloc();
        archive.follow_symlinks(false);
        let mut paths: Vec<PathBuf> = alloc
            .group()
            .tasks
            .iter()
            .map(|task| self.dirs().task(&task.name).local)
            .chain([self.dirs().shared.join("data")])
            .collect();
        // A link on the way to a folder is a task's doing, and not data.
        paths.retain(|path| path.canonicalize().is_ok_and(|real| real == *path));
        while let Some(path) = paths.pop() {
            let found = path.symlink_metadata()?;
            if found.is_dir() {
                path.read_dir()?
                    .try_for_each(|entry| entry.map(|entry| paths.push(entry.path())))?;
            } else if !found.is_file() && !found.is_symlink() {
                continue;
            }
            archive
                .append_path_with_name(&path, path.strip_prefix(root).map_err(io::Error::other)?)?;
        }
        archive.into_inner()?.flush()
    }

    /// Unpacks what [`export_disk`](Self::export_disk) wrote, before any task starts. This blocks.
    pub fn import_disk(&self, reader: impl Read) -> io::Result<()> {
        let whole = Place::at(&self.dirs().root);
        let mut unpacker = Unpacker::new(whole, ArtifactLimits::unlimited(), None);
        unpacker.is_verbatim = true;
        unpacker.tar(reader)
    }
}
