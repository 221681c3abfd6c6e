//! Holds the table and the model's job together.

use std::collections::BTreeSet;

use drover_model::Job;
use serde_json::{Value, json};

use super::{JOB, Kind};

/// Fields of the model that no argument or block fills, by their block and name.
const NOT_WRITTEN: &[&str] = &[
    // Set by the servers, or by a flag of `job run`.
    "job.ConsulNamespace",
    "job.DispatchIdempotencyToken",
    "job.Dispatched",
    "job.ParentID",
    "job.Payload",
    "job.Stop",
    "job.VaultNamespace",
    "service.Namespace",
    // Worked out from other arguments, or a second name in Nomad's JSON.
    "expose.Path",
    "network.DynamicPorts",
    "periodic.SpecType",
    "proxy.ExposeConfig",
    "scaling.Target",
    "task.Identity",
];

/// Arguments and blocks that the model has no field of that name for.
const NOT_KEPT: &[&str] =
    &["check.Advertise", "logs.Enabled", "network.CIDR", "network.Device", "network.IP"];

/// A node ignores a field that it does not know. So before this is raised for a new field that nodes
/// act on, give that a `drover_model::job::Feature`, which keeps its jobs off older nodes.
const FIELDS: usize = 424;

/// The names of the model's fields in the block that `path` leads to.
fn model_fields(path: &[(&str, Kind)]) -> BTreeSet<String> {
    let nest = |inner: Value, (name, kind): &(&str, Kind)| match kind {
        Kind::Many(_) => json!({ *name: [inner] }),
        Kind::Named(_) => json!({ *name: { "x": inner } }),
        _ => json!({ *name: inner }),
    };
    let job: Job = serde_json::from_value(path.iter().rev().fold(json!({}), nest)).unwrap();
    let job = serde_json::to_value(job).unwrap();
    let block = path.iter().fold(&job, |outer, (name, kind)| match kind {
        Kind::Many(_) => &outer[name][0],
        Kind::Named(_) => &outer[name]["x"],
        _ => &outer[name],
    });
    block.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect()
}

#[test]
fn the_table_and_the_model_have_the_same_fields() {
    let mut in_model = BTreeSet::new();
    let mut in_table = BTreeSet::new();
    let mut pending = vec![(&JOB, "job", Vec::new())];
    while let Some((block, name, path)) = pending.pop() {
        in_model.extend(model_fields(&path).iter().map(|field| format!("{name}.{field}")));
        // A name in lower case is moved elsewhere by the block's `finish`.
        let is_field = |name: &str| name.starts_with(char::is_uppercase);
        let fields = block.fields.iter().filter(|field| is_field(field.json));
        let names =
            fields.clone().map(|field| field.json).chain(block.label.filter(|it| is_field(it)));
        in_table.extend(names.map(|field| format!("{name}.{field}")));
        for field in fields {
            if let Kind::One(inner) | Kind::Many(inner) | Kind::Named(inner) = field.kind {
                pending.push((
                    inner,
                    field.name,
                    [&path[..], &[(field.json, field.kind)]].concat(),
                ));
            }
        }
    }
    let set = |names: &[&str]| BTreeSet::from_iter(names.iter().map(|&name| name.to_owned()));
    assert_eq!(&in_model - &in_table, set(NOT_WRITTEN), "only in the model");
    assert_eq!(&in_table - &in_model, set(NOT_KEPT), "only in the table");
    assert_eq!(in_model.len(), FIELDS, "the job has gained or lost a field: see `FIELDS`");
}
