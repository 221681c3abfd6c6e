//! Variables and their locks.

use std::sync::Arc;

use drover_model::{Index, QuotaUsage, Sealed, Secret, Variable, VariableKey, VariableLock};
use serde::{Deserialize, Serialize};

use super::{Applied, Apply, ApplyError};
use crate::txn::Txn;

/// Writes, locks, releases or removes a variable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeVariable {
    key: VariableKey,
    step: VariableStep,
    /// The `modify_index` that it must have; 0 if it must not exist.
    pub expected_index: Option<Index>,
    /// The region that it is written in, which decides the limit of its namespace's quota.
    #[serde(default)]
    pub region: String,
}

/// What is done to a variable. While it is locked, only its holder can do anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum VariableStep {
    /// Its items are replaced.
    Put(Sealed),
    /// It is locked, and its items are replaced. Its holder may do so again.
    Acquire(Sealed, VariableLock),
    /// The lock with this id ends.
    Release(Secret),
    /// It is removed, if it exists.
    Delete,
}

impl ChangeVariable {
    /// Takes `step` on the variable `key`, in the region `global`.
    pub fn new(key: VariableKey, step: VariableStep) -> Self {
        Self { key, step, expected_index: None, region: "global".into() }
    }
}

impl Apply for ChangeVariable {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let Self { key, step, expected_index, region } = self;
        let before = txn.state.variable(&key).cloned();
        let shown = match &step {
            VariableStep::Acquire(_, VariableLock { id, .. }) | VariableStep::Release(id) => {
                Some(id)
            }
            VariableStep::Put(_) | VariableStep::Delete => None,
        };
        let holder = before.as_ref().and_then(|before| before.lock.as_ref()).map(|lock| &lock.id);
        let current = before.as_ref().map_or(Index(0), |before| before.modify_index);
        if expected_index.is_some_and(|expected| expected != current)
            || holder != shown && (holder.is_some() || matches!(step, VariableStep::Release(_)))
        {
            return Err(ApplyError::VariableConflict(key.path));
        }
        let mut variable = before.map_or_else(Variable::default, Arc::unwrap_or_clone);
        let freed = QuotaUsage::of_variable(&variable);
        match step {
            VariableStep::Put(items) => variable.items = items,
            VariableStep::Acquire(items, lock) => {
                variable.items = items;
                variable.lock = Some(lock);
            }
            VariableStep::Release(_) => variable.lock = None,
            VariableStep::Delete => {
                txn.state.change_usage(&key.namespace, |used| *used -= &freed);
                txn.remove::<Variable>(&key);
                return Ok(());
            }
        }
        key.problem().map_or(Ok(()), |problem| Err(ApplyError::Invalid(problem)))?;
        txn.state
            .namespace(&key.namespace)
            .ok_or_else(|| ApplyError::NoSuchNamespace(key.namespace.clone()))?;
        txn.state
            .root_key(variable.items.key)
            .ok_or_else(|| ApplyError::missing("root key", &variable.items.key))?;
        if let Some(quota) = txn.state.quota_of(&key.namespace)
            && let taken = QuotaUsage::of_variable(&variable)
            && let Some(excess) = txn.state.quota_excess(quota, &region, &freed, &taken)
        {
            return Err(ApplyError::QuotaExhausted(quota.name.clone(), excess));
        }
        if current == Index(0) {
            variable.key = key;
            variable.create_time = txn.now;
        }
        variable.modify_time = txn.now;
        txn.state.count_variable_in_quota(&freed, &variable);
        txn.put(variable);
        Ok(())
    }
}

/// Stores variables' items under another key. Their readers see no change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResealVariables {
    variables: Vec<Variable>,
}

impl ResealVariables {
    /// Stores each of the re-encrypted `variables`, unless it has changed since it was read.
    pub fn new(variables: Vec<Variable>) -> Self {
        Self { variables }
    }
}

impl Apply for ResealVariables {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let state = &mut *txn.state;
        for new in self.variables {
            if state.root_key(new.items.key).is_some()
                && let Some(held) = state.variable(&new.key)
                && held.modify_index == new.modify_index
            {
                state.count_variable_in_quota(&QuotaUsage::of_variable(held), &new);
                state.variables.put(Arc::new(new), state.variables.0.index);
            }
        }
        Ok(())
    }
}
