//! Namespaces, node pools and the scheduler's settings.

use std::sync::Arc;

use drover_model::{
    Change, Delta, Index, JobStatus, Namespace, NamespaceRecord, NodePool, SchedulerConfig,
};
use serde::{Deserialize, Serialize};

use super::{Applied, ApplyError};
use crate::txn::Txn;

const MAX_NAME_CHARS: usize = 128;
const MAX_DESCRIPTION_CHARS: usize = 256;

pub(super) fn check_label(
    kind: &'static str,
    name: &str,
    description: &str,
) -> Result<(), ApplyError> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
    if name.is_empty() || name.len() > MAX_NAME_CHARS || !name.chars().all(is_allowed) {
        return Err(ApplyError::InvalidName { kind, name: name.to_owned() });
    }
    if description.chars().count() > MAX_DESCRIPTION_CHARS {
        return Err(ApplyError::LongDescription { kind, limit: MAX_DESCRIPTION_CHARS });
    }
    Ok(())
}

/// Makes or changes a namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PutNamespace {
    namespace: NamespaceRecord,
}

impl PutNamespace {
    /// Stores `namespace`.
    pub fn new(namespace: NamespaceRecord) -> Self {
        Self { namespace }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let (mut namespace, index) = (self.namespace, txn.index());
        check_label("namespace", namespace.name.as_str(), &namespace.description)?;
        namespace.create_index =
            txn.state.namespace(&namespace.name).map_or(index, |before| before.create_index);
        namespace.modify_index = index;
        let delta =
            txn.state.scopes.namespaces.put(namespace.name.clone(), Arc::new(namespace), index);
        txn.announce(Change::Namespace(delta));
        Ok(())
    }
}

/// Removes a namespace in which nothing runs or waits, with its dead jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteNamespace {
    name: Namespace,
}

impl DeleteNamespace {
    /// Removes the namespace `name`.
    pub fn new(name: Namespace) -> Self {
        Self { name }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let (kind, name, index) = ("namespace", self.name.to_string(), txn.index());
        if self.name == Namespace::default() {
            return Err(ApplyError::BuiltIn { kind, name });
        }
        let jobs: Vec<_> = txn.state.jobs_in(&self.name, "").cloned().collect();
        if let Some(live) = jobs.iter().find(|record| record.status != JobStatus::Dead) {
            return Err(ApplyError::InUse {
                kind,
                name,
                user: format!("job {:?}", live.job().id.as_str()),
            });
        }
        if let Some(variable) = txn.state.variables_in(&self.name, "").next() {
            return Err(ApplyError::InUse {
                kind,
                name,
                user: format!("variable {:?}", variable.key.path),
            });
        }
        let removed = txn.state.scopes.namespaces.remove(&self.name, index);
        txn.announce(Change::Namespace(removed.ok_or(ApplyError::NoSuchNamespace(self.name))?));
        jobs.iter().for_each(|dead| txn.remove_job(&dead.job().key()));
        Ok(())
    }
}

/// Makes or changes a node pool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PutNodePool {
    pool: NodePool,
}

fn check_not_built_in(name: &str) -> Result<(), ApplyError> {
    match name {
        NodePool::ALL | NodePool::DEFAULT => {
            Err(ApplyError::BuiltIn { kind: "node pool", name: name.to_owned() })
        }
        _ => Ok(()),
    }
}

impl PutNodePool {
    /// Stores `pool`.
    pub fn new(pool: NodePool) -> Self {
        Self { pool }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let (mut pool, index) = (self.pool, txn.index());
        check_not_built_in(&pool.name)?;
        check_label("node pool", &pool.name, &pool.description)?;
        pool.create_index =
            txn.state.node_pool(&pool.name).map_or(index, |before| before.create_index);
        pool.modify_index = index;
        let delta = txn.state.scopes.pools.put(pool.name.clone(), Arc::new(pool), index);
        txn.announce(Change::NodePool(delta));
        Ok(())
    }
}

/// Removes a node pool that has no nodes, and no jobs that run or wait.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteNodePool {
    name: String,
}

impl DeleteNodePool {
    /// Removes the pool `name`.
    pub fn new(name: String) -> Self {
        Self { name }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let (name, index) = (self.name, txn.index());
        check_not_built_in(&name)?;
        let node = txn
            .state
            .nodes(..)
            .find(|node| node.pool == name)
            .map(|node| format!("node {:?}", node.name));
        let live = txn
            .state
            .jobs(..)
            .find(|record| record.status != JobStatus::Dead && record.job().node_pool == name);
        if let Some(user) = node.or(live.map(|record| format!("job {}", record.job().key()))) {
            return Err(ApplyError::InUse { kind: "node pool", name, user });
        }
        let removed = txn.state.scopes.pools.remove(&name, index);
        txn.announce(Change::NodePool(removed.ok_or(ApplyError::NoSuchNodePool(name))?));
        Ok(())
    }
}

/// Sets how the region schedules.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetSchedulerConfig {
    config: SchedulerConfig,
    expected_index: Option<Index>,
}

impl SetSchedulerConfig {
    /// Stores `config`, provided that the settings have `expected_index` if one is given.
    pub fn new(config: SchedulerConfig, expected_index: Option<Index>) -> Self {
        Self { config, expected_index }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let (mut config, before) = (self.config, Arc::clone(txn.state.scheduler_config()));
        if let Some(expected) =
            self.expected_index.filter(|&expected| expected != before.modify_index)
        {
            return Err(ApplyError::StaleConfig { expected, current: before.modify_index });
        }
        config.modify_index = txn.index();
        config.create_index =
            if before.modify_index == Index(0) { txn.index() } else { before.create_index };
        txn.state.scheduler_config = Arc::new(config);
        txn.announce(Change::SchedulerConfig(Delta::put(
            Some(before),
            Arc::clone(txn.state.scheduler_config()),
        )));
        Ok(())
    }
}
