//! Deployments.

use drover_model::Deployment;
use serde_json::{Value, json};

use super::{Date, map};

pub(in crate::http) fn full(deployment: &Deployment) -> Value {
    let groups = deployment.groups.iter().map(|group| {
        (
            &group.group,
            json!({
                "AutoPromote": group.auto_promote, "AutoRevert": group.auto_revert,
                "Promoted": group.promoted,
                "ProgressDeadline": group.progress_deadline,
                "RequireProgressBy": group.require_progress_by.map(Date),
                "DesiredCanaries": group.desired_canaries, "DesiredTotal": group.desired_total,
                "PlacedCanaries": Some(&group.canaries).filter(|ids| !ids.is_empty()),
                "PlacedAllocs": group.placed, "HealthyAllocs": group.healthy,
                "UnhealthyAllocs": group.unhealthy,
            }),
        )
    });
    json!({
        "ID": deployment.id, "Namespace": deployment.job.namespace, "JobID": deployment.job.id,
        "JobVersion": deployment.job_version,
        "JobModifyIndex": deployment.job_index, "JobSpecModifyIndex": deployment.job_index,
        "JobCreateIndex": deployment.job_create_index,
        "IsMultiregion": deployment.rollout.is_some(), "TaskGroups": map(groups),
        "Status": deployment.status, "StatusDescription": deployment.description,
        "EvalPriority": deployment.eval_priority, "CreateIndex": deployment.create_index,
        "ModifyIndex": deployment.modify_index,
        "CreateTime": deployment.create_time, "ModifyTime": deployment.modify_time,
    })
}
