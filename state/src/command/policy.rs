//! Policies and roles.

use drover_model::acl::{Policy, Role};
use drover_model::write::{DeletePolicy, DeleteRole, PutPolicy};
use serde::{Deserialize, Serialize};

use super::managed::check_label;
use super::{Applied, Apply, ApplyError};
use crate::txn::Txn;

impl Apply for PutPolicy {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let Self { policy } = self;
        check_label("policy", &policy.name, &policy.description)?;
        if policy.attachment.as_ref().is_some_and(|to| {
            to.job.is_empty() && !to.group.is_empty() || to.group.is_empty() && !to.task.is_empty()
        }) {
            return Err(ApplyError::Invalid(
                "a policy for a task must name its group, and one for a group its job".into(),
            ));
        }
        txn.put(policy);
        Ok(())
    }
}

impl Apply for DeletePolicy {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let is_removed = txn.remove::<Policy>(&self.name);
        is_removed.then_some(()).ok_or_else(|| ApplyError::missing("ACL policy", &self.name))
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
}

impl Apply for PutRole {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        if !self.is_copy {
            self.check(txn)?;
        }
        txn.put(self.role);
        Ok(())
    }
}

impl Apply for DeleteRole {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let is_removed = txn.remove::<Role>(&self.id);
        is_removed.then_some(()).ok_or_else(|| ApplyError::missing("ACL role", &self.id))
    }
}
