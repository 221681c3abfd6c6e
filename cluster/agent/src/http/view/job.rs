//! Jobs, their versions and their summaries.

use drover_jobspec::Diff;
use drover_model::{
    Diagnostic, Index, JobRecord, JobStatus, JobVersion, Timestamp, VersionRecord, VersionTag,
};
use drover_rpc::calls::Standing;
use serde::Serialize;
use serde_json::{Value, json};

use super::spec::Spec;
use super::{map, with};

/// A version of a job. Tools poll this, so it is written without a tree of values.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(in crate::http) struct Version<'a> {
    #[serde(flatten)]
    job: Spec<'a>,
    version: u64,
    submit_time: Timestamp,
    create_index: Index,
    modify_index: Index,
    job_modify_index: Index,
    status: JobStatus,
    status_description: &'a str,
    stable: bool,
    version_tag: Option<&'a VersionTag>,
    #[serde(rename = "NomadTokenID")]
    token: &'a str,
}

/// A version as an allocation carries it.
pub(in crate::http) fn spec(spec: &JobVersion) -> Version<'_> {
    Version {
        job: Spec(spec),
        version: spec.version,
        submit_time: spec.submit_time,
        create_index: spec.create_index,
        modify_index: spec.index,
        job_modify_index: spec.index,
        status: if spec.job.stop { JobStatus::Dead } else { JobStatus::Running },
        status_description: "",
        stable: false,
        version_tag: None,
        token: "",
    }
}

pub(in crate::http) fn version<'a>(
    record: &'a JobRecord,
    version: &'a VersionRecord,
) -> Version<'a> {
    let is_current = version.spec.index == record.current.spec.index;
    Version {
        status: record.status,
        status_description: if is_current { status_description(record) } else { "" },
        stable: version.stable,
        version_tag: version.tag.as_deref(),
        modify_index: if is_current { record.modify_index } else { version.spec.index },
        ..spec(&version.spec)
    }
}

fn status_description(record: &JobRecord) -> &str {
    let waiting = record.is_waiting().then_some(JobRecord::WAITING);
    let refusal = record.refused_launch().map(|run| run.cause.as_str());
    refusal.or(waiting).or(record.dependency_failure()).unwrap_or_default()
}

pub(in crate::http) fn full(record: &JobRecord) -> Value {
    super::to_value(version(record, &record.current))
}

pub(in crate::http) fn stub(record: &JobRecord, with_meta: bool) -> Value {
    let spec = &record.current.spec;
    let job = record.job();
    let stub = json!({
        "ID": job.id, "ParentID": job.parent_id, "Name": job.name, "Namespace": job.namespace,
        "Datacenters": job.datacenters, "NodePool": job.node_pool,
        "Multiregion": job.multiregion, "Type": job.kind, "Priority": job.priority,
        "Periodic": job.periodic.is_some(),
        "ParameterizedJob": job.parameterized.is_some() && !job.dispatched, "Stop": job.stop,
        "Status": record.status, "StatusDescription": status_description(record),
        "JobSummary": summary(record), "CreateIndex": spec.create_index,
        "ModifyIndex": record.modify_index, "JobModifyIndex": spec.index,
        "SubmitTime": spec.submit_time,
    });
    if with_meta { with(stub, json!({ "Meta": job.meta })) } else { stub }
}

pub(in crate::http) fn summary(record: &JobRecord) -> Value {
    let groups = record.summary.iter().map(|of| {
        (&of.group, json!({
            "Queued": of.queued, "Starting": of.starting, "Running": of.running,
            "Complete": of.complete, "Failed": of.failed, "Lost": of.lost, "Unknown": of.unknown,
        }))
    });
    json!({
        "JobID": record.job().id, "Namespace": record.job().namespace, "Summary": map(groups),
        "Children": record.children,
        "CreateIndex": record.current.spec.create_index, "ModifyIndex": record.summary_index,
    })
}

pub(in crate::http) fn standing(standing: &Standing) -> Value {
    let mut view = json!({
        "Health": standing.health, "NextLaunch": standing.next_launch,
        "PastRuns": standing.record.past_runs,
    });
    if let Some(progress) = &standing.progress {
        view["Progress"] = json!(progress);
        view["Dependencies"] = json!(standing.waiting.dependencies);
    }
    view
}

/// Every group has its `Updates` and every task its `Annotations`, however few.
pub(in crate::http) fn diff(diff: &Diff) -> Value {
    let task = |task: &Diff| with(task, json!({ "Annotations": task.annotations }));
    let group = |group: &Diff| {
        let tasks: Vec<Value> = group.tasks.iter().map(task).collect();
        with(group, json!({ "Updates": group.updates, "Tasks": tasks }))
    };
    with(diff, json!({ "TaskGroups": diff.task_groups.iter().map(group).collect::<Vec<_>>() }))
}

/// Problems as one text: a count and a list.
pub(in crate::http) fn problems<'a>(
    kind: &str,
    found: impl IntoIterator<Item = &'a Diagnostic>,
) -> String {
    let lines: Vec<String> = found.into_iter().map(|problem| format!("* {problem}")).collect();
    match lines.len() {
        0 => String::new(),
        count => {
            format!("{count} {kind}{}:\n\n{}", if count == 1 { "" } else { "s" }, lines.join("\n"))
        }
    }
}
