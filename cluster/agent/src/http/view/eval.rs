//! Evaluations, and why their allocations found no place.

use std::collections::BTreeMap;

use drover_model::{EvalStatus, Evaluation, Explanation, GroupChanges, PlacementFailure, Trigger};
use serde_json::{Value, json};

use super::alloc::flat_resources;
use super::{Date, OrEmpty, map, with, without_nulls};

pub(in crate::http) fn full(eval: &Evaluation) -> Value {
    without_nulls(with_nulls(eval))
}

/// As it stands among the `RelatedEvals` of another.
pub(in crate::http) fn related(eval: &Evaluation) -> Value {
    with(full(eval), json!({ "WaitUntil": eval.wait_until.map(Date) }))
}

/// As a filter sees it.
pub(in crate::http) fn with_nulls(eval: &Evaluation) -> Value {
    let is_planned = eval.status == EvalStatus::Complete || !eval.changes.is_empty();
    let changes = eval.changes.iter().map(|(group, changes)| (group, changes));
    let none_queued = eval.changes.iter().map(|(group, _)| (group, &0));
    let queued = none_queued.chain(eval.queued.iter().map(|(group, count)| (group, count)));
    json!({
        "PlanAnnotations": is_planned.then(|| annotations(changes, Value::Null)),
        "SnapshotIndex": eval.snapshot_index, "NodeModifyIndex": 0,
        "ClassEligibility": (eval.trigger == Trigger::QueuedAllocs).then(|| json!({})),
        "ID": eval.id, "Namespace": eval.job.namespace, "JobID": eval.job.id,
        "JobModifyIndex": eval.job_index, "Type": eval.kind, "Priority": eval.priority,
        "TriggeredBy": eval.trigger, "NodeID": OrEmpty(eval.node_id),
        "DeploymentID": OrEmpty(eval.deployment_id),
        "Status": eval.status, "StatusDescription": eval.description,
        "WaitUntil": eval.wait_until.map(Date),
        "PreviousEval": OrEmpty(eval.previous), "NextEval": "",
        "BlockedEval": OrEmpty(eval.blocked),
        "FailedTGAllocs": failures(&eval.failures),
        "QuotaLimitReached": eval.failures.values().map(|it| &it.quota).find(|it| !it.is_empty()),
        "QueuedAllocations": map(queued),
        "CreateIndex": eval.create_index, "ModifyIndex": eval.modify_index,
        "CreateTime": eval.create_time, "ModifyTime": eval.modify_time,
    })
}

/// What a plan does to each group, and whom it evicts.
pub(in crate::http) fn annotations<'a>(
    groups: impl IntoIterator<Item = (&'a String, &'a GroupChanges)>,
    preempted: Value,
) -> Value {
    let counts = |group| map(fates(group).map(|(field, _, count)| (field, count)));
    let updates = groups.into_iter().map(|(name, group)| (name, counts(group)));
    json!({ "DesiredTGUpdates": map(updates), "PreemptedAllocs": preempted })
}

/// Each count, with its field in the annotations and its words in a diff.
pub(in crate::http) fn fates(group: &GroupChanges) -> [(&'static str, &'static str, u32); 12] {
    [
        ("Ignore", "ignore", group.ignore),
        ("Place", "create", group.place),
        ("Migrate", "migrate", group.migrate),
        ("Stop", "destroy", group.stop),
        ("InPlaceUpdate", "in-place update", group.in_place),
        ("DestructiveUpdate", "create/destroy update", group.destructive),
        ("Canary", "canary", group.canary),
        ("Preemptions", "", group.preemptions),
        ("Disconnect", "", group.disconnect),
        ("Reconnect", "", group.reconnect),
        ("RescheduleNow", "", group.reschedule_now),
        ("RescheduleLater", "", group.reschedule_later),
    ]
}

/// Nomad's counts, and beside them Drover's `Explanation` as text.
pub(in crate::http) fn failures(groups: &BTreeMap<String, PlacementFailure>) -> Value {
    or_null(map(groups.iter().map(|(name, failure)| {
        let text = Explanation::new([(name.clone(), failure.clone())].into()).to_string();
        (name, with(metrics(failure), json!({ "Explanation": text })))
    })))
}

/// What became of the nodes that were looked at.
pub(super) fn metrics(counts: &PlacementFailure) -> Value {
    let asked = counts.asked.iter().map(|(task, &(cpu, memory))| {
        let lacks = |what: &str| u64::from(counts.exhausted.contains_key(what));
        (task, flat_resources(u64::from(cpu) * lacks("cpu"), u64::from(memory) * lacks("memory")))
    });
    json!({
        "NodesEvaluated": counts.nodes_evaluated, "NodesInPool": counts.nodes_in_pool,
        "NodesAvailable": counts.nodes_available, "NodePool": counts.node_pool,
        "NodesFiltered": counts.filtered.values().sum::<u32>(),
        "ConstraintFiltered": or_null(map(&counts.filtered)),
        "ClassFiltered": or_null(map(&counts.class_filtered)),
        "NodesExhausted": counts.exhausted.values().sum::<u32>(),
        "DimensionExhausted": or_null(map(&counts.exhausted)),
        "ClassExhausted": or_null(map(&counts.class_exhausted)),
        "ResourcesExhausted": or_null(map(asked)),
        "CoalescedFailures": counts.unplaced.saturating_sub(1),
        "QuotaExhausted": Some(&counts.quota_exhausted).filter(|all| !all.is_empty()),
        "AllocationTime": 0, "Scores": null, "ScoreMetaData": null,
    })
}

fn or_null(map: Value) -> Value {
    if map.as_object().is_some_and(serde_json::Map::is_empty) { Value::Null } else { map }
}
