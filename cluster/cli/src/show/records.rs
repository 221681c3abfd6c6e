//! The tables and lines that several commands print alike.

use std::collections::BTreeMap;

use super::{Format, ago, date, fields, row, say, table};
use crate::api::{Allocation, Deployment, Evaluation, Failure};

pub(crate) const EVAL_TITLES: &str =
    "ID|Priority|Triggered By|Job ID|Namespace|Node ID|Status|Placement Failures";
pub(crate) const DEPLOYMENT_TITLES: &str = "ID|Job ID|Job Version|Status|Description";

pub(crate) fn eval_row(eval: &Evaluation, format: &Format) -> Vec<String> {
    row![
        format.id(&eval.id),
        eval.priority,
        eval.triggered_by,
        eval.job_id,
        eval.namespace,
        format.id(&eval.node_id),
        eval.status,
        !eval.failures.is_empty()
    ]
}

pub(crate) fn deployment_row(deployment: &Deployment, format: &Format) -> Vec<String> {
    row![
        format.id(&deployment.id),
        deployment.job_id,
        deployment.job_version,
        deployment.status,
        deployment.status_description
    ]
}

/// Newest first.
pub(crate) fn allocs(mut allocs: Vec<Allocation>, format: &Format) {
    if allocs.is_empty() {
        return say!("No allocations placed");
    }
    allocs.sort_by(|this, that| {
        that.create_index.cmp(&this.create_index).then(this.name.cmp(&that.name))
    });
    let rows = allocs.iter().map(|it| {
        row![
            format.id(&it.id),
            format.id(&it.node_id),
            it.group,
            it.job_version,
            it.desired_status,
            it.client_status,
            ago(it.create_time),
            ago(it.modify_time)
        ]
    });
    table("ID|Node ID|Task Group|Version|Desired|Status|Created|Modified", rows);
}

pub(crate) fn deployment(deployment: &Deployment, format: &Format) {
    fields(&[
        ("ID", &format.id(&deployment.id)),
        ("Job ID", &deployment.job_id),
        ("Job Version", &deployment.job_version),
        ("Status", &deployment.status),
        ("Description", &deployment.status_description),
    ]);
    let groups = &deployment.groups;
    let reverts = groups.values().any(|it| it.auto_revert);
    let has_canaries = groups.values().any(|it| it.desired_canaries > 0);
    let is_shown = [true, reverts, has_canaries, true, has_canaries, true, true, true, true];
    let shown = |cells: Vec<String>| {
        cells
            .into_iter()
            .zip(is_shown)
            .filter_map(|(cell, is_shown)| is_shown.then_some(cell))
            .collect::<Vec<_>>()
    };
    let titles = row![
        "Task Group",
        "Auto Revert",
        "Promoted",
        "Desired",
        "Canaries",
        "Placed",
        "Healthy",
        "Unhealthy",
        "Progress Deadline"
    ];
    let rows = groups.iter().map(|(name, it)| {
        shown(row![
            name,
            it.auto_revert,
            it.promoted,
            it.desired_total,
            it.desired_canaries,
            it.placed_allocs,
            it.healthy_allocs,
            it.unhealthy_allocs,
            date(it.require_progress_by.as_deref())
        ])
    });
    say!("\nDeployed");
    table(&shown(titles).join("|"), rows);
}

/// Nomad's lines for each group that found no place, and under them the whole reason.
pub(crate) fn failures(groups: &BTreeMap<String, Failure>, indent: &str) {
    for (group, failure) in groups {
        let count = failure.coalesced_failures + 1;
        say!(
            "{indent}Task Group {group:?} (failed to place {count} allocation{}):",
            if count == 1 { "" } else { "s" }
        );
        let mut lines = Vec::from_iter(
            (failure.nodes_evaluated == 0 && failure.quota_exhausted.is_empty())
                .then(|| "No nodes were eligible for evaluation".to_owned()),
        );
        lines.extend(
            failure
                .nodes_available
                .iter()
                .filter(|(_, nodes)| **nodes == 0)
                .map(|(name, _)| format!("No nodes are available in datacenter {name:?}")),
        );
        lines.extend(
            failure
                .class_filtered
                .iter()
                .map(|(class, nodes)| format!("Class {class:?}: {nodes} nodes excluded by filter")),
        );
        lines.extend(
            failure.constraint_filtered.iter().map(|(rule, nodes)| {
                format!("Constraint {rule:?}: {nodes} nodes excluded by filter")
            }),
        );
        lines.extend(
            (failure.nodes_exhausted > 0)
                .then(|| format!("Resources exhausted on {} nodes", failure.nodes_exhausted)),
        );
        lines.extend(
            failure
                .class_exhausted
                .iter()
                .map(|(class, nodes)| format!("Class {class:?} exhausted on {nodes} nodes")),
        );
        lines.extend(
            failure
                .dimension_exhausted
                .iter()
                .map(|(what, nodes)| format!("Dimension {what:?} exhausted on {nodes} nodes")),
        );
        lines
            .extend(failure.quota_exhausted.iter().map(|what| format!("Quota limit hit {what:?}")));
        lines.iter().for_each(|line| say!("{indent}  * {line}"));
        failure.explanation.lines().for_each(|line| say!("{indent}  {line}"));
    }
}
