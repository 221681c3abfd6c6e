//! Cutting records down to what their reader could also read directly.
//!
//! The server does this, so that no filter, page or stream further on has more to give away.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::acl::{Capability, Rights, Scope};
use drover_model::{Evaluation, Job, NearMiss, PlacementFailure, Shortfall};
use drover_rpc::CallError;
use drover_state::{ApplyError, State};

use crate::log::refusal;

/// Leaves out what failed placements say of nodes and of other jobs, unless `rights` cover those.
pub(super) fn failures(
    state: &State,
    rights: &Rights,
    failures: &mut BTreeMap<String, PlacementFailure>,
) {
    if rights.is_management() {
        return;
    }
    let reads_nodes = rights.allows(&Scope::Nodes, Capability::Read);
    for failure in failures.values_mut() {
        if !reads_nodes {
            failure.found.clear();
            failure.nearest.clear();
            failure.advice = None;
            failure.class_filtered.clear();
            failure.class_exhausted.clear();
        }
        failure.nearest.iter_mut().for_each(|miss| port_holders(state, rights, miss));
    }
}

fn port_holders(state: &State, rights: &Rights, miss: &mut NearMiss) {
    for shortfall in &mut miss.shortfalls {
        let Shortfall::Port { holder: Some(name), .. } = shortfall else { continue };
        // The name has no namespace, so every allocation that it could mean must be readable.
        let mut meant = state.node_allocs(miss.node_id).filter(|it| it.name() == *name).peekable();
        let is_readable = meant.peek().is_some()
            && meant.all(|alloc| rights.in_namespace(&alloc.job().namespace, Capability::ReadJob));
        drop(meant);
        if !is_readable {
            *name = "another allocation".to_owned();
        }
    }
}

/// Applies [`failures`] to each evaluation.
pub(super) fn evals(
    state: &State,
    rights: &Rights,
    mut evals: Vec<Arc<Evaluation>>,
) -> Vec<Arc<Evaluation>> {
    evals.iter_mut().for_each(|found| eval(state, rights, found));
    evals
}

pub(super) fn eval(state: &State, rights: &Rights, eval: &mut Arc<Evaluation>) {
    if !eval.failures.is_empty() && !rights.is_management() {
        failures(state, rights, &mut Arc::make_mut(eval).failures);
    }
}

/// Takes out the rules whose outcome would tell where other jobs run. Returns whether there were any.
pub(super) fn drop_rules_about_other_jobs(job: &mut Job) -> bool {
    let mut has_dropped = false;
    for group in &mut job.groups {
        for rules in [&mut group.job_affinities, &mut group.job_anti_affinities] {
            // A rule about the job itself has to follow it under another id.
            rules.iter_mut().filter(|it| it.job == job.id.as_str()).for_each(|it| it.job.clear());
            has_dropped |= rules.iter().any(|rule| !rule.job.is_empty());
            rules.retain(|rule| rule.job.is_empty());
        }
    }
    has_dropped
}

/// The error for a refused deletion. Only a management token learns what still uses the record.
pub(super) fn in_use(
    mut error: ApplyError,
    rights: &Rights,
    visible_user: impl FnOnce() -> String,
) -> CallError {
    if let ApplyError::InUse { user, .. } = &mut error
        && !rights.is_management()
    {
        *user = visible_user();
    }
    refusal(error)
}
