//! A set of nodes that jobs must ask for by name.

use super::{Managed, Operation, Record};
use crate::acl::{Capability, Permission};
use crate::block::block;
use crate::job::Labels;
use crate::{Counts, Index};

block! {
    /// A set of nodes that jobs must ask for by name.
    pub struct NodePool {
        /// Names it.
        name "Name": String,
        /// What it is for.
        description "Description": String,
        /// User-defined metadata.
        meta "Meta": Option<Labels>,
        /// What the allocations on its nodes may take in all, in each region, such as floating licences.
        custom_resources "CustomResources" if set: Counts,
        /// The index at which it was created.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
    }
}

impl NodePool {
    /// The pool that holds every node.
    pub const ALL: &str = "all";
    /// The pool of nodes and jobs that name none.
    pub const DEFAULT: &str = "default";
}

impl Record for NodePool {
    type Key = String;
    const IS_GLOBAL: bool = true;

    fn key(&self) -> String {
        self.name.clone()
    }

    fn built_in() -> Vec<Self> {
        let pool = |name: &str, description: &str| Self {
            name: name.into(),
            description: description.into(),
            ..Self::default()
        };
        vec![pool(Self::ALL, "Every node"), pool(Self::DEFAULT, "The nodes that name no pool")]
    }
}

impl Managed for NodePool {
    const NOUN: &str = "node pool";
    const SINCE: [u64; 3] = [0, 1, 0];
    const EVENT_TOPIC: Option<&str> = Some("NodePool");
    const FIXED: &[&str] = &[Self::ALL, Self::DEFAULT];

    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> &str {
        &self.description
    }

    fn permission(operation: Operation, name: &str) -> Permission {
        let capability = match operation {
            Operation::Read => Capability::Read,
            Operation::Put => Capability::Write,
            Operation::Delete => Capability::Delete,
        };
        Permission::on_pool(name, capability)
    }
}
