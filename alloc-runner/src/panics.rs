//! Keeps a panic in a hook or a driver to the allocation that it was working for.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use drover_model::TaskEventKind;
use futures_util::FutureExt;

use crate::context::Shared;
use crate::{AllocContext, HookError};

tokio::task_local! {
    /// The allocation that the current tokio task works for. It must not keep that alive.
    static OWNER: Weak<Shared>;
}

/// Runs `work`, and gives the message of its panic as an error.
pub(crate) async fn caught<T>(work: impl Future<Output = T>) -> Result<T, String> {
    catch(work).await.map_err(|text| format!("a hook or a driver has panicked: {text}"))
}

/// Like [`caught`], with only the panic's own text.
pub(crate) async fn catch<T>(work: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message").to_owned()
    })
}

/// For `work` that is about to be spawned: its panic fails the allocation that spawns it.
pub(crate) fn owned(work: impl Future<Output = ()>) -> impl Future<Output = ()> {
    let owner = OWNER.try_with(Weak::clone).unwrap_or_default();
    OWNER.scope(owner.clone(), async move {
        let Err(cause) = caught(work).await else { return };
        match owner.upgrade() {
            Some(shared) => AllocContext(shared).fail(&cause),
            None => tracing::error!("{cause}"),
        }
    })
}

impl AllocContext {
    /// Runs `work` for this allocation. If it panics, the allocation fails and this gives `None`.
    pub(crate) async fn contain<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let outcome = OWNER.scope(Arc::downgrade(&self.0), caught(work)).await;
        outcome.inspect_err(|cause| self.fail(cause)).ok()
    }

    /// Like `contain`, for a hook's step: a panic becomes a fatal error.
    pub(crate) async fn call(
        &self,
        step: impl Future<Output = Result<(), HookError>>,
    ) -> Result<(), HookError> {
        self.contain(step).await.unwrap_or_else(|| Err(HookError::fatal("a hook has panicked")))
    }

    /// A task that has ended keeps its outcome, so that finished work does not run again.
    fn fail(&self, cause: &str) {
        tracing::error!(alloc = %self.alloc().id, "{cause}");
        let event = TaskEventKind::Other { title: "Internal error".into(), message: cause.into() };
        self.change(|progress| {
            progress.has_panicked = true;
            for task in &mut progress.tasks {
                match task.is_dead() {
                    true => task.note(event.clone()),
                    false => task.note_failure(event.clone()),
                }
            }
        });
    }
}
