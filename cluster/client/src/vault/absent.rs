//! A node without the feature `vault`.

use std::sync::Arc;

use async_trait::async_trait;
use drover_alloc_runner::templates::TemplateSource;
use drover_alloc_runner::{HookError, TaskContext, TaskHook};
use drover_model::job::Labels;

use crate::ClientConfig;
use crate::workload_identity::Identities;

/// No task that asks for Vault is placed here, but an earlier program may have left one.
pub(crate) struct Refusal;

#[async_trait]
impl TaskHook for Refusal {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        match task.task().vault {
            Some(_) => Err(HookError::fatal("this node was built without the feature `vault`")),
            None => Ok(()),
        }
    }
}

pub(crate) fn for_tasks(
    _: &ClientConfig,
    _: &Identities,
) -> (impl Fn() -> Refusal + use<>, Option<Arc<dyn TemplateSource>>) {
    (|| Refusal, None)
}

pub(crate) async fn attributes(_: &ClientConfig) -> Option<Labels> {
    None
}
