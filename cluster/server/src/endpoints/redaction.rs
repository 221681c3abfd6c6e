//! Cutting records down to what their reader could also read directly.
//!
//! The server does this, so that no filter, page or stream further on has more to give away.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::acl::{Capability, Rights, Scope};
use drover_model::{Evaluation, Job, NearMiss, PlacementFailure, PoolExplanation, Shortfall};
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
        pool_counts(rights, failure);
        failure.nearest.iter_mut().for_each(|miss| port_holders(state, rights, miss));
    }
}

/// The resource in a text that begins like `licence of node pool "gpu"`, unless `rights` cover that pool.
fn of_hidden_pool<'a>(rights: &Rights, text: &'a str) -> Option<&'a str> {
    let (resource, rest) = text.split_once(" of node pool \"")?;
    let pool = Scope::NodePool(rest.split_once('"')?.0.to_owned());
    let may_read = [Scope::Nodes, pool].iter().all(|scope| rights.allows(scope, Capability::Read));
    (!may_read).then_some(resource)
}

/// Takes the figures out of reasons such as `licence of node pool "gpu": 2 wanted, 1 of 3 free`.
fn pool_counts(rights: &Rights, failure: &mut PlacementFailure) {
    for reasons in [&mut failure.filtered, &mut failure.exhausted] {
        for (mut reason, nodes) in std::mem::take(reasons) {
            if let Some(resource) = of_hidden_pool(rights, &reason) {
                reason = format!("{resource} of their node pool: too few free");
                // It could say how many are free.
                failure.advice = None;
            }
            *reasons.entry(reason).or_default() += nodes;
        }
    }
}

/// Names only the waiting jobs, and the counts of pools, that `rights` cover. Totals count all jobs.
pub(super) fn pool(rights: &Rights, explanation: &mut PoolExplanation) {
    explanation.waiting.retain(|it| rights.in_namespace(&it.job.namespace, Capability::ReadJob));
    explanation.resources.retain(|it| of_hidden_pool(rights, &it.name).is_none());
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
    // Other jobs' rules about a parent would apply to it too.
    job.parent_id = Default::default();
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
