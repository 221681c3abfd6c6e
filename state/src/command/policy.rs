//! Policies and roles.

use std::sync::Arc;

use drover_model::acl::{Policy, Role};
use drover_model::{Change, RoleId};
use serde::{Deserialize, Serialize};

use super::scope::check_label;
use super::{Applied, ApplyError};
use crate::txn::Txn;

/// Makes or changes a policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PutPolicy {
    policy: Policy,
}

impl PutPolicy {
    /// Stores `policy`.
    pub fn new(policy: Policy) -> Self {
        Self { policy }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let (mut policy, index) = (self.policy, txn.index());
        check_label("policy", &policy.name, &policy.description)?;
        if policy.attachment.as_ref().is_some_and(|to| {
            to.job.is_empty() && !to.group.is_empty() || to.group.is_empty() && !to.task.is_empty()
        }) {
            return Err(ApplyError::Invalid(
                "a policy for a task must name its group, and one for a group its job".into(),
            ));
        }
        (policy.create_index, policy.modify_index) =
            (txn.state.policy(&policy.name).map_or(index, |before| before.create_index), index);
        let delta = txn.state.access.policies.put(policy.name.clone(), Arc::new(policy), index);
        txn.announce(Change::Policy(delta));
        Ok(())
    }
}

/// Removes a policy. The tokens and roles that name it get nothing by that name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeletePolicy {
    name: String,
}

impl DeletePolicy {
    /// Removes the policy `name`.
    pub fn new(name: String) -> Self {
        Self { name }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let index = txn.index();
        let removed = txn.state.access.policies.remove(&self.name, index);
        txn.announce(Change::Policy(
            removed.ok_or_else(|| ApplyError::missing("ACL policy", &self.name))?,
        ));
        Ok(())
    }
}

/// Makes or changes a role.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PutRole {
    role: Role,
    is_copy: bool,
}

impl PutRole {
    /// Stores `role`, whose policies must exist and whose name must be free.
    pub fn new(role: Role) -> Self {
        Self { role, is_copy: false }
    }

    /// Stores a `role` that another region has already checked.
    pub fn copy(role: Role) -> Self {
        Self { role, is_copy: true }
    }

    fn check(&self, txn: &Txn<'_>) -> Result<(), ApplyError> {
        let role = &self.role;
        check_label("role", &role.name, &role.description)?;
        let problem = if role.policies.is_empty() {
            "a role needs at least one policy".to_owned()
        } else if let Some(name) =
            role.policies.iter().find(|name| txn.state.policy(name).is_none())
        {
            format!("there is no policy {name:?}")
        } else if txn.state.roles().any(|other| other.name == role.name && other.id != role.id) {
            format!("a role with the name {:?} already exists", role.name)
        } else {
            return Ok(());
        };
        Err(ApplyError::Invalid(problem))
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        if !self.is_copy {
            self.check(txn)?;
        }
        let (mut role, index) = (self.role, txn.index());
        (role.create_index, role.modify_index) =
            (txn.state.role(role.id).map_or(index, |before| before.create_index), index);
        let delta = txn.state.access.roles.put(role.id, Arc::new(role), index);
        txn.announce(Change::Role(delta));
        Ok(())
    }
}

/// Removes a role.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteRole {
    id: RoleId,
}

impl DeleteRole {
    /// Removes the role `id`.
    pub fn new(id: RoleId) -> Self {
        Self { id }
    }

    pub(super) fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let index = txn.index();
        let removed = txn.state.access.roles.remove(&self.id, index);
        txn.announce(Change::Role(
            removed.ok_or_else(|| ApplyError::missing("ACL role", &self.id))?,
        ));
        Ok(())
    }
}
