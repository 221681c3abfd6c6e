//! What happens to an allocation's folders as it starts, is restored and ends.

use std::io::{self, ErrorKind};
use std::sync::PoisonError;

use super::secrets::may_mount;
use super::{close, make};
use crate::blocking::unblock;
use crate::{AllocContext, Ownership};

/// Marks an allocation whose `secrets` folders are mount points. Mounting over those of another
/// would hide files that its tasks use.
const IN_MEMORY: &str = "secrets-in-memory";

impl AllocContext {
    /// Runs `work` alone, and not after the end, as it goes on even if its caller is cancelled.
    async fn change_folders(&self, work: fn(&Self, &mut bool) -> io::Result<()>) -> io::Result<()> {
        let context = self.clone();
        unblock(move || {
            let mut closed =
                context.0.folders_closed.lock().unwrap_or_else(PoisonError::into_inner);
            if *closed { Ok(()) } else { work(&context, &mut closed) }
        })
        .await
    }

    /// Makes the folders and mounts that are missing.
    pub(crate) async fn create_folders(&self) -> io::Result<()> {
        self.change_folders(|context, _| {
            let dirs = context.dirs();
            make(&dirs.root, 0o700)?;
            if !dirs.shared.exists() && may_mount() {
                context
                    .private_place(IN_MEMORY)
                    .replace_with(Ownership::mode(0o600), |_| Ok(()))?;
            }
            dirs.create(context.alloc().group())?;
            context.mount_all_secrets()?;
            context.restrict_folders()
        })
        .await
    }

    /// Tightens what an earlier agent left open, and mounts what a reboot has taken.
    pub(crate) async fn restore_folders(&self) -> io::Result<()> {
        self.change_folders(|context, _| {
            if !context.dirs().root.exists() {
                return Ok(());
            }
            let mounted = context.mount_all_secrets();
            context.restrict_folders().and(mounted)
        })
        .await
    }

    /// Lets in the user of a task that is about to start, which its templates may have named.
    pub(crate) async fn admit_task_users(&self) -> io::Result<()> {
        self.change_folders(|context, _| context.restrict_folders()).await
    }

    /// Empties each `secrets`, and leaves the rest to the agent alone.
    pub(crate) async fn close_folders(&self) -> io::Result<()> {
        self.change_folders(|context, closed| {
            *closed = true;
            let dirs = context.dirs();
            let emptied = dirs.empty_secrets();
            match close(&dirs.root) {
                Err(error) if error.kind() == ErrorKind::NotFound => emptied,
                shut => shut.and(emptied),
            }
        })
        .await
    }

    pub(super) fn has_secrets_in_memory(&self) -> bool {
        may_mount() && self.private_place(IN_MEMORY).path().exists()
    }

    fn mount_all_secrets(&self) -> io::Result<()> {
        if !self.has_secrets_in_memory() {
            return Ok(());
        }
        for task in &self.alloc().group().tasks {
            match self.task(&task.name).mount_secrets() {
                // A security module may forbid what the capability allows.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    tracing::warn!(task = task.name, %error, "`secrets` is on the disk");
                }
                mounted => mounted.map_err(|error| {
                    io::Error::other(format!("cannot mount {}/secrets: {error}", task.name))
                })?,
            }
        }
        Ok(())
    }
}
