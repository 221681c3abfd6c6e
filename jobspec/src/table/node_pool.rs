//! The `node_pool` block, which stands in a file of its own.

use super::Kind::*;
use super::{Block, labelled, optional};

pub(crate) static NODE_POOL: Block = labelled(
    "Name",
    &[
        optional("description", "Description", Text),
        optional("meta", "Meta", LabelsOrMap),
        optional("scheduler_config", "SchedulerConfiguration", Opaque),
    ],
);
