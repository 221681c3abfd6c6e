//! Variables, and the root keys that they are encrypted with.

use std::sync::Arc;

use drover_model::{KeyId, KeyState, Namespace, RootKey, Variable, VariableKey};

use super::State;

impl State {
    /// The variable with this key.
    pub fn variable(&self, key: &VariableKey) -> Option<&Arc<Variable>> {
        self.get(key)
    }

    /// All variables, by namespace and path.
    pub fn variables(&self) -> impl Iterator<Item = &Arc<Variable>> {
        self.list()
    }

    /// The variables of `namespace` whose paths begin with `prefix`.
    pub fn variables_in<'a>(
        &'a self,
        namespace: &'a Namespace,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Variable>> {
        self.variables.0.range(VariableKey::new(namespace.clone(), prefix)..).take_while(
            move |found| found.key.namespace == *namespace && found.key.path.starts_with(prefix),
        )
    }

    /// The root key with this id.
    pub fn root_key(&self, id: KeyId) -> Option<&Arc<RootKey>> {
        self.get(&id)
    }

    /// All root keys, by id.
    pub fn root_keys(&self) -> impl Iterator<Item = &Arc<RootKey>> {
        self.list()
    }

    /// The active root key, which encrypts and signs all new data.
    pub fn active_key(&self) -> Option<&Arc<RootKey>> {
        self.root_keys().find(|key| key.state == KeyState::Active)
    }
}
