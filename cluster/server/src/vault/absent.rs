//! A server without the feature `vault`, which refuses the tasks that ask for it.

use drover_model::{Diagnostic, Job, Secret};

use crate::ServerConfig;
use crate::admission::tasks;

pub(crate) fn admit(_: &ServerConfig, job: &Job) -> Vec<Diagnostic> {
    let refusal = || Diagnostic::error("the servers were built without the feature `vault`");
    let asking = tasks(job).filter(|(_, task)| task.vault.is_some());
    asking.map(|(at, _)| refusal().at(at.field("Vault"))).collect()
}

/// A revert skips admission, and may name a version that a server with Vault has stored.
pub(crate) async fn vouch(server: &ServerConfig, job: &Job, _: Option<&Secret>) -> Vec<Diagnostic> {
    admit(server, job)
}
