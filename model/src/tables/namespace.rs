//! A set of jobs that is kept apart from others.

use super::{Managed, Operation, Record};
use crate::acl::Permission;
use crate::block::block;
use crate::job::Labels;
use crate::{Index, Namespace};

block! {
    /// A set of jobs that is kept apart from others.
    pub struct NamespaceRecord {
        /// Names it.
        name "Name": Namespace = Namespace::default(),
        /// What it is for.
        description "Description": String,
        /// The quota that its jobs and variables count against; empty for none.
        quota "Quota" if set: String,
        /// What its jobs may use.
        capabilities "Capabilities": Option<NamespaceCapabilities>,
        /// User-defined metadata.
        meta "Meta": Option<Labels>,
        /// The index at which it was created.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
    }
}

impl Record for NamespaceRecord {
    type Key = Namespace;
    const IS_GLOBAL: bool = true;

    fn key(&self) -> Namespace {
        self.name.clone()
    }

    fn built_in() -> Vec<Self> {
        let description = "The namespace of jobs that name none".to_owned();
        vec![Self { description, ..Self::default() }]
    }
}

impl Managed for NamespaceRecord {
    const NOUN: &str = "namespace";
    const SINCE: [u64; 3] = [0, 1, 0];
    const EVENT_TOPIC: Option<&str> = None;

    fn name(&self) -> &str {
        self.name.as_str()
    }

    fn description(&self) -> &str {
        &self.description
    }

    fn permission(operation: Operation, name: &str) -> Permission {
        match operation {
            Operation::Read => Permission::Within(name.into()),
            Operation::Put | Operation::Delete => Permission::Management,
        }
    }
}

block! {
    /// What the jobs of a namespace may use. A disabled list overrides an enabled list.
    pub struct NamespaceCapabilities {
        /// If not empty, the only drivers that are allowed.
        enabled_drivers "EnabledTaskDrivers": Option<Vec<String>>,
        /// Drivers that are banned.
        disabled_drivers "DisabledTaskDrivers": Option<Vec<String>>,
        /// If not empty, the only network modes that are allowed.
        enabled_network_modes "EnabledNetworkModes": Option<Vec<String>>,
        /// Network modes that are banned.
        disabled_network_modes "DisabledNetworkModes": Option<Vec<String>>,
    }
}

impl NamespaceCapabilities {
    /// Whether tasks may use `driver`.
    pub fn allows_driver(&self, driver: &str) -> bool {
        allows(self.enabled_drivers.as_deref(), self.disabled_drivers.as_deref(), driver)
    }

    /// Whether groups may use the network `mode`.
    pub fn allows_network_mode(&self, mode: &str) -> bool {
        allows(self.enabled_network_modes.as_deref(), self.disabled_network_modes.as_deref(), mode)
    }
}

fn allows(only: Option<&[String]>, banned: Option<&[String]>, name: &str) -> bool {
    let only = only.unwrap_or_default();
    let banned = banned.unwrap_or_default();
    (only.is_empty() || only.iter().any(|one| one == name)) && !banned.iter().any(|one| one == name)
}
