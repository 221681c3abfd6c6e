//! Writes what a job was dispatched with to the file that its task names.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Component, Path};

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::fs::{Mode, OFlags, mkdirat, openat};

use crate::blocking::unblock;
use crate::{HookError, TaskContext, TaskHook};

pub(crate) struct PayloadFile;

#[async_trait]
impl TaskHook for PayloadFile {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let (wanted, alloc) = (task.task().dispatch_payload, task.alloc_context().alloc());
        let (Some(wanted), Some(payload)) = (wanted, alloc.job().payload.as_ref()) else {
            return Ok(());
        };
        let failed = |cause: &dyn std::fmt::Display| {
            HookError::fatal(format!("cannot write the payload to {:?}: {cause}", wanted.file))
        };
        let bytes = BASE64_STANDARD.decode(payload).map_err(|error| failed(&error))?;
        let (root, path) = (task.dirs().root, Path::new("local").join(&wanted.file));
        unblock(move || write_once(&root, &path, &bytes)).await.map_err(|error| failed(&error))
    }
}

/// Follows no link, since a task may have made one to have the agent write elsewhere.
fn write_once(root: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => names.push(name),
            Component::ParentDir if names.pop().is_some() => {}
            _ => return Err(io::Error::other("it leads out of the task's folder")),
        }
    }
    let file = names.pop().ok_or_else(|| io::Error::other("it names no file"))?;
    let mut folder = File::open(root)?;
    for name in names {
        let _may_exist = mkdirat(&folder, name, Mode::from_raw_mode(0o755));
        folder = openat(
            &folder,
            name,
            OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?
        .into();
    }
    match openat(
        &folder,
        file,
        OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
        Mode::from_raw_mode(0o644),
    ) {
        Err(rustix::io::Errno::EXIST) => Ok(()),
        created => File::from(created?).write_all(bytes),
    }
}
