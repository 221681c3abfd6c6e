//! Gives an allocation the data of the one that it replaces on the same node.

use std::io::ErrorKind;

use async_trait::async_trait;

use crate::blocking::unblock;
use crate::{AllocContext, AllocDirs, AllocHook, HookError};

pub(crate) struct StickyDisk;

#[async_trait]
impl AllocHook for StickyDisk {
    async fn prerun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        let alloc = context.alloc();
        let new = context.dirs();
        let disk = &alloc.group().ephemeral_disk;
        let Some(previous) = alloc.history().previous.filter(|_| disk.sticky || disk.migrate)
        else {
            return Ok(());
        };
        let old = AllocDirs::new(new.root.with_file_name(previous.to_string()));
        let mut moves = vec![(old.shared.join("data"), new.shared.join("data"))];
        moves.extend(
            alloc
                .group()
                .tasks
                .iter()
                .map(|task| (old.task(&task.name).local, new.task(&task.name).local)),
        );
        // A link in a folder's place is the old task's doing, and not data.
        let is_folder =
            |path: &std::path::Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
        unblock(move || {
            for (from, to) in moves
                .iter()
                .filter(|(from, _)| is_folder(from) && from.parent().is_some_and(is_folder))
            {
                match std::fs::rename(from, to) {
                    Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => {
                        return Err(HookError::fatal(format!(
                            "cannot take over {}: {error}",
                            from.display()
                        )));
                    }
                    _ => {}
                }
            }
            Ok(())
        })
        .await
    }
}
