//! Namespaces and node pools, and the region's scheduler settings.

use std::sync::Arc;

use drover_model::{Index, Namespace, NamespaceRecord, NodePool, SchedulerConfig};

use super::{State, Table};

/// What every region has from the start.
#[derive(Clone, Debug)]
pub(crate) struct Scopes {
    pub(crate) namespaces: Table<Namespace, NamespaceRecord>,
    pub(crate) pools: Table<String, NodePool>,
}

impl Default for Scopes {
    fn default() -> Self {
        const FIRST: Index = Index(1);
        let mut scopes = Self { namespaces: Table::default(), pools: Table::default() };
        let mut namespace = NamespaceRecord::default();
        namespace.description = "The namespace of jobs that name none".to_owned();
        (namespace.create_index, namespace.modify_index) = (FIRST, FIRST);
        scopes.namespaces.put(Namespace::default(), Arc::new(namespace), FIRST);
        for (name, description) in
            [(NodePool::ALL, "Every node"), (NodePool::DEFAULT, "The nodes that name no pool")]
        {
            let mut pool = NodePool::default();
            (pool.name, pool.description) = (name.to_owned(), description.to_owned());
            (pool.create_index, pool.modify_index) = (FIRST, FIRST);
            scopes.pools.put(name.to_owned(), Arc::new(pool), FIRST);
        }
        scopes
    }
}

impl State {
    /// The namespace with this name.
    pub fn namespace(&self, name: &Namespace) -> Option<&Arc<NamespaceRecord>> {
        self.scopes.namespaces.get(name)
    }

    /// All namespaces, by name.
    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<NamespaceRecord>> {
        self.scopes.namespaces.range(..)
    }

    /// The node pool with this name.
    pub fn node_pool(&self, name: &str) -> Option<&Arc<NodePool>> {
        self.scopes.pools.get(name)
    }

    /// All node pools, by name.
    pub fn node_pools(&self) -> impl Iterator<Item = &Arc<NodePool>> {
        self.scopes.pools.range(..)
    }

    /// How the region schedules.
    pub fn scheduler_config(&self) -> &Arc<SchedulerConfig> {
        &self.scheduler_config
    }
}
