//! What stands in a file of its own: a `node_pool` block, a quota, or a variable.

use super::Kind::*;
use super::{Block, block, labelled, optional, required};

pub(crate) static NODE_POOL: Block = labelled(
    "Name",
    &[
        optional("description", "Description", Text),
        optional("meta", "Meta", LabelsOrMap),
        optional("custom_resources", "CustomResources", Counts),
        optional("scheduler_config", "SchedulerConfiguration", Opaque),
    ],
);

pub(crate) static QUOTA_FILE: Block = block(&[
    required("name", "Name", Text),
    optional("description", "Description", Text),
    optional("limit", "Limits", Many(&QUOTA_LIMIT)),
]);

static QUOTA_LIMIT: Block = block(&[
    required("region", "Region", Text),
    optional("region_limit", "RegionLimit", One(&QUOTA_RESOURCES)),
    optional("variables_limit", "VariablesLimit", Whole),
]);

static QUOTA_RESOURCES: Block = block(&[
    optional("cpu", "CPU", Whole),
    optional("cores", "Cores", Whole),
    optional("memory", "MemoryMB", Whole),
    optional("memory_max", "MemoryMaxMB", Whole),
    optional("device", "Devices", Many(&QUOTA_DEVICE)),
    optional("custom", "Custom", Counts),
    optional("storage", "Storage", One(&QUOTA_STORAGE)),
]);

static QUOTA_DEVICE: Block = labelled("Name", &[required("count", "Count", Whole)]);

/// `host_volumes` is read so that the API can refuse it as unsupported.
static QUOTA_STORAGE: Block = block(&[
    optional("variables", "VariablesMB", Whole),
    optional("host_volumes", "HostVolumesMB", Text),
]);

pub(crate) static VARIABLE_FILE: Block = block(&[
    optional("namespace", "Namespace", Text),
    optional("path", "Path", Text),
    optional("items", "Items", LabelsOrMap),
    optional("create_index", "CreateIndex", Whole),
    optional("modify_index", "ModifyIndex", Whole),
    optional("create_time", "CreateTime", Whole),
    optional("modify_time", "ModifyTime", Whole),
]);
