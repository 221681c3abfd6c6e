//! Writes what a job was dispatched with to the file that its task names.

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::{HookError, Ownership, TaskContext, TaskHook};

pub(crate) struct PayloadFile;

#[async_trait]
impl TaskHook for PayloadFile {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let wanted = task.task().dispatch_payload;
        let alloc = task.alloc_context().alloc();
        let (Some(wanted), Some(payload)) = (wanted, alloc.job().payload.as_ref()) else {
            return Ok(());
        };
        let failed = |cause: &dyn std::fmt::Display| {
            HookError::fatal(format!("cannot write the payload to {:?}: {cause}", wanted.file))
        };
        let bytes = BASE64_STANDARD.decode(payload).map_err(|error| failed(&error))?;
        let place = task
            .place(".")
            .and_then(|root| root.join(format!("local/{}", wanted.file)))
            .map_err(|error| failed(&error))?;
        // Once: the task may have changed it since.
        if task.is_running() || place.path().symlink_metadata().is_ok() {
            return Ok(());
        }
        task.write_file(&place, bytes, Ownership::mode(0o644)).await.map_err(|error| failed(&error))
    }
}
