//! Variables and their locks.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::acl::Capability;
use drover_model::{Index, Namespace, Secret, Timestamp, VariableKey, VariableLock};
use serde::{Deserialize, Serialize};

use crate::Permission;
use crate::Route::{Read, Write};
use crate::call::{calls, records};

/// A variable's keys and values.
pub type VariableItems = BTreeMap<String, Secret>;

calls! {
    /// Lists the variables that the caller may list, without their items.
    ListVariables "variables.list" {
        /// The namespace; `None` for all.
        namespace: Option<Namespace>;
        /// What their paths begin with.
        prefix: String,
    } -> Vec<Arc<OpenVariable>>, |_| (Read, Permission::Anyone);

    /// Reads a variable.
    GetVariable "variables.get" {
        /// The variable.
        key: VariableKey,
    } -> Option<OpenVariable>, |call| (Read, Permission::on_variable(&call.key, Capability::Read));

    /// Changes a variable or its lock.
    ChangeVariable "variables.change" {
        /// The variable.
        key: VariableKey,
        /// What is done.
        action: VariableAction;
        /// The `modify_index` that it must have; 0 if it must not exist.
        expected_index: Option<Index>,
    } -> VariableOutcome, |call| (Write, Permission::on_variable(&call.key, if matches!(call.action, VariableAction::Delete) { Capability::Destroy } else { Capability::Write }));
}

/// What can be done to a variable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum VariableAction {
    /// Replace its items.
    Put(VariableItems),
    /// Lock it and replace its items. The lock id is empty unless the holder acquires again.
    Acquire(VariableItems, VariableLock),
    /// Restart the TTL of the lock with this id.
    Renew(Secret),
    /// End the lock with this id.
    Release(Secret),
    /// Remove it.
    Delete,
}

records! {
    /// A variable, as far as its reader may see it.
    OpenVariable {
        /// Identifies it.
        key: VariableKey,
        /// Its items.
        items: Option<VariableItems>,
        /// Its lock, which only its holder and management tokens see.
        lock: Option<VariableLock>,
        /// When it was made.
        create_time: Timestamp,
        /// When it last changed.
        modify_time: Timestamp,
        /// The write that made it; 0 if it does not exist.
        create_index: Index,
        /// The write that last changed it.
        modify_index: Index,
    }

    /// The result of a change to a variable.
    VariableOutcome {
        /// Whether it was refused for its index, or for a lock.
        is_conflict: bool,
        /// The variable as it is now.
        variable: OpenVariable,
    }
}
