//! Jobs, their versions and their summaries.

use drover_model::{Diagnostic, JobRecord, JobVersion, VersionRecord};
use drover_rpc::calls::Standing;
use serde_json::{Value, json};

use super::{map, with};

/// A version as an allocation carries it.
pub(in crate::http) fn spec(spec: &JobVersion) -> Value {
    with(
        &spec.job,
        json!({
            "Version": spec.version, "SubmitTime": spec.submit_time,
            "CreateIndex": spec.create_index, "ModifyIndex": spec.index,
            "JobModifyIndex": spec.index,
            "Status": if spec.job.stop { "dead" } else { "running" }, "StatusDescription": "",
            "Stable": false, "VersionTag": null, "NomadTokenID": "",
        }),
    )
}

pub(in crate::http) fn version(record: &JobRecord, version: &VersionRecord) -> Value {
    let modify_index = if version.spec.index == record.current.spec.index {
        record.modify_index
    } else {
        version.spec.index
    };
    with(
        spec(&version.spec),
        json!({
            "Status": record.status, "Stable": version.stable, "VersionTag": version.tag,
            "ModifyIndex": modify_index,
        }),
    )
}

pub(in crate::http) fn full(record: &JobRecord) -> Value {
    version(record, &record.current)
}

pub(in crate::http) fn stub(record: &JobRecord, with_meta: bool) -> Value {
    let (spec, job) = (&record.current.spec, record.job());
    let stub = json!({
        "ID": job.id, "ParentID": job.parent_id, "Name": job.name, "Namespace": job.namespace,
        "Datacenters": job.datacenters, "NodePool": job.node_pool,
        "Multiregion": job.multiregion, "Type": job.kind, "Priority": job.priority,
        "Periodic": job.periodic.is_some(),
        "ParameterizedJob": job.parameterized.is_some() && !job.dispatched, "Stop": job.stop,
        "Status": record.status, "StatusDescription": "",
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
    json!({
        "Health": standing.health, "NextLaunch": standing.next_launch,
        "PastRuns": standing.record.past_runs,
    })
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
