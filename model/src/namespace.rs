//! A set of jobs that is kept apart from others.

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
        /// What its jobs may use.
        capabilities "Capabilities": Option<NamespaceCapabilities>,
        /// Its owner's own notes.
        meta "Meta": Option<Labels>,
        /// The write that made it.
        create_index "CreateIndex": Index,
        /// The write that last changed it.
        modify_index "ModifyIndex": Index,
    }
}

block! {
    /// What the jobs of a namespace may use. A ban counts for more than a permission.
    pub struct NamespaceCapabilities {
        /// The only drivers, unless there are none.
        enabled_drivers "EnabledTaskDrivers": Option<Vec<String>>,
        /// Drivers that are banned.
        disabled_drivers "DisabledTaskDrivers": Option<Vec<String>>,
        /// The only network modes, unless there are none.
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
    let (only, banned) = (only.unwrap_or_default(), banned.unwrap_or_default());
    (only.is_empty() || only.iter().any(|one| one == name)) && !banned.iter().any(|one| one == name)
}
