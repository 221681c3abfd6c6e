//! A server without the feature `vault`, which refuses the tasks that ask for it.

use drover_model::{Diagnostic, Job, Secret};

use crate::ServerConfig;
use crate::admission::tasks;

pub(crate) fn admit(_: &ServerConfig, _: &mut Job) {}

pub(crate) fn check(_: &ServerConfig, job: &Job) -> Vec<Diagnostic> {
    let refusal = || Diagnostic::error("the servers were built without the feature `vault`");
    let asking = tasks(job).filter(|(_, task)| task.vault.is_some());
    asking.map(|(at, _)| refusal().at(at.field("Vault"))).collect()
}

pub(crate) async fn check_access(_: &ServerConfig, _: &Job, _: Option<&Secret>) -> Vec<Diagnostic> {
    Vec::new()
}
