//! Files that hold a task's credentials.

use drover_alloc_runner::{HookError, TaskContext};

/// Writes at `path` in the task's folder, for the task's user.
pub(crate) async fn write(
    task: &TaskContext,
    path: &str,
    content: impl Into<Vec<u8>>,
) -> std::io::Result<()> {
    task.place(path)?.write(content, task.secret_ownership().await).await
}

/// The same for `secrets/NAME`, with an error that names it.
pub(crate) async fn give(
    task: &TaskContext,
    name: &str,
    content: impl Into<Vec<u8>>,
) -> Result<(), HookError> {
    let path = format!("secrets/{name}");
    write(task, &path, content)
        .await
        .map_err(|error| HookError::fatal(format!("cannot write {path}: {error}")))
}
