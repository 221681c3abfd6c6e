//! Namespaces and node pools, and the region's scheduler settings.

use std::sync::Arc;

use drover_model::{Namespace, NamespaceRecord, NodePool, SchedulerConfig};

use super::State;

impl State {
    /// The namespace with this name.
    pub fn namespace(&self, name: &Namespace) -> Option<&Arc<NamespaceRecord>> {
        self.get(name)
    }

    /// All namespaces, by name.
    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<NamespaceRecord>> {
        self.list()
    }

    /// The node pool with this name.
    pub fn node_pool(&self, name: &str) -> Option<&Arc<NodePool>> {
        self.pools.0.get(name)
    }

    /// All node pools, by name.
    pub fn node_pools(&self) -> impl Iterator<Item = &Arc<NodePool>> {
        self.list()
    }

    /// How the region schedules.
    pub fn scheduler_config(&self) -> &Arc<SchedulerConfig> {
        &self.scheduler_config
    }
}
