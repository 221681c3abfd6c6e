//! What stands in a file of its own: a `node_pool` block, or a variable.

use super::Kind::*;
use super::{Block, block, labelled, optional};

pub(crate) static NODE_POOL: Block = labelled(
    "Name",
    &[
        optional("description", "Description", Text),
        optional("meta", "Meta", LabelsOrMap),
        optional("custom_resources", "CustomResources", Counts),
        optional("scheduler_config", "SchedulerConfiguration", Opaque),
    ],
);

pub(crate) static VARIABLE_FILE: Block = block(&[
    optional("namespace", "Namespace", Text),
    optional("path", "Path", Text),
    optional("items", "Items", LabelsOrMap),
    optional("create_index", "CreateIndex", Whole),
    optional("modify_index", "ModifyIndex", Whole),
    optional("create_time", "CreateTime", Whole),
    optional("modify_time", "ModifyTime", Whole),
]);
