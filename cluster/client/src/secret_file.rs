//! Files that hold a task's credentials.

use async_trait::async_trait;
use drover_alloc_runner::{
    AllocContext, AllocHook, BackgroundTask, HookError, TaskContext, WriteRetry,
};

/// Writes at `path` in the task's folder, for the task's user.
pub(crate) async fn write(
    task: &TaskContext,
    path: &str,
    content: impl Into<Vec<u8>>,
) -> std::io::Result<()> {
    let place = task.place(path)?;
    let content = content.into();
    // An adopted task has its file already, and there may be no room to write it again.
    if task.is_running()
        && place.read(content.len() as u64).await.is_ok_and(|old| old.as_ref() == Some(&content))
    {
        return Ok(());
    }
    task.write_file(&place, content, task.secret_ownership().await).await
}

/// Writes `secrets/NAME` for the task's user. An error names the file.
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

/// Files whose content never changes. Dropping this ends the retries.
#[derive(Default)]
pub(crate) struct SecretFiles(Vec<BackgroundTask>);

impl SecretFiles {
    /// Like [`give`], but if the task runs, a write that fails is retried beside it.
    pub(crate) async fn give(
        &mut self,
        task: &TaskContext,
        name: &str,
        content: impl Into<Vec<u8>>,
    ) -> Result<(), HookError> {
        let content = content.into();
        let given = give(task, name, content.clone()).await;
        if given.is_ok() || !task.is_running() {
            return given;
        }
        let task = task.clone();
        let name = name.to_owned();
        self.0.push(BackgroundTask::start(async move {
            let mut retry = WriteRetry::new(&task, "Secrets");
            retry.until_written(|| give(&task, &name, content.clone())).await;
        }));
        Ok(())
    }
}

/// Deletes the agent's own copies of an allocation's credentials once it has ended. It must be the
/// first hook to be added, since the others use them to log out.
pub(crate) struct ForgetCredentials;

/// Whether the private file `name` is one of those copies.
fn is_credential(name: &str) -> bool {
    name == "consul-tokens"
        || name.contains(".identity-")
        || name.ends_with(".vault-token")
        || name.ends_with(".envoy-bootstrap")
}

#[async_trait]
impl AllocHook for ForgetCredentials {
    async fn postrun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        let folder = context.private_place("any").path().with_file_name("");
        let Ok(mut entries) = tokio::fs::read_dir(folder).await else { return Ok(()) };
        while let Some(entry) = entries.next_entry().await.map_err(HookError::fatal)? {
            if entry.file_name().to_str().is_some_and(is_credential) {
                tokio::fs::remove_file(entry.path()).await.map_err(HookError::fatal)?;
            }
        }
        Ok(())
    }
}
