//! Evaluations, and why their allocations found no place.

use std::collections::BTreeMap;

use drover_model::{Evaluation, Explanation, PlacementFailure};
use serde_json::{Value, json};

use super::{Date, OrEmpty, map};

pub(in crate::http) fn full(eval: &Evaluation) -> Value {
    json!({
        "ID": eval.id, "Namespace": eval.job.namespace, "JobID": eval.job.id,
        "JobModifyIndex": eval.job_index, "Type": eval.kind, "Priority": eval.priority,
        "TriggeredBy": eval.trigger, "NodeID": OrEmpty(eval.node_id),
        "DeploymentID": OrEmpty(eval.deployment_id),
        "Status": eval.status, "StatusDescription": eval.description,
        "WaitUntil": eval.wait_until.map(Date),
        "PreviousEval": OrEmpty(eval.previous), "NextEval": "",
        "BlockedEval": OrEmpty(eval.blocked),
        "FailedTGAllocs": failures(&eval.failures),
        "QueuedAllocations": map(eval.queued.iter().map(|(group, count)| (group, count))),
        "CreateIndex": eval.create_index, "ModifyIndex": eval.modify_index,
        "CreateTime": eval.create_time, "ModifyTime": eval.modify_time,
    })
}

/// Nomad's counts, and beside them Drover's `Explanation` as text.
pub(in crate::http) fn failures(groups: &BTreeMap<String, PlacementFailure>) -> Value {
    let counts =
        |counts: &BTreeMap<String, u32>| if counts.is_empty() { Value::Null } else { map(counts) };
    let metrics = groups.iter().map(|(name, failure)| {
        (name, json!({
            "NodesEvaluated": failure.nodes_evaluated, "NodesInPool": failure.nodes_in_pool,
            "NodesAvailable": failure.nodes_available,
            "NodesFiltered": failure.filtered.values().sum::<u32>(),
            "ConstraintFiltered": counts(&failure.filtered),
            "ClassFiltered": counts(&failure.class_filtered),
            "NodesExhausted": failure.exhausted.values().sum::<u32>(),
            "DimensionExhausted": counts(&failure.exhausted),
            "ClassExhausted": counts(&failure.class_exhausted),
            "CoalescedFailures": failure.unplaced.saturating_sub(1), "QuotaExhausted": null,
            "Explanation": Explanation::new([(name.clone(), failure.clone())].into()).to_string(),
        }))
    });
    if groups.is_empty() { Value::Null } else { map(metrics) }
}
