//! Policies, and the roles that bundle them.

use serde::{Deserialize, Serialize};

use super::{Capability, TaskName};
use crate::block::block;
use crate::{Index, Namespace, RoleId};

/// What a rule is about. In a name, `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// The namespaces with this name.
    Namespace(String),
    /// The variables with this namespace and path.
    Variables(String, String),
    /// The node pools with this name.
    NodePool(String),
    /// The host volumes with this name.
    HostVolume(String),
    /// All nodes.
    Nodes,
    /// All agents.
    Agents,
    /// Operator settings, such as autopilot and the scheduler configuration.
    Operator,
    /// All quotas.
    Quotas,
}

/// What is allowed in one scope.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// The scope.
    pub scope: Scope,
    /// What is allowed there. Even an empty list overrides rules whose names match less closely.
    pub capabilities: Vec<Capability>,
}

impl Rule {
    /// Allows `capabilities` in `scope`.
    pub fn new(scope: Scope, capabilities: impl IntoIterator<Item = Capability>) -> Self {
        Self { scope, capabilities: capabilities.into_iter().collect() }
    }
}

block! {
    /// A named set of rules.
    pub struct Policy {
        /// Names it. The one called `anonymous` is for callers without a token.
        name "Name": String,
        /// What it is for.
        description "Description": String,
        /// The text that `rules` were read from.
        source "Source": String,
        /// What it allows.
        rules "Rules": Vec<Rule>,
        /// The rules about [`Scope::Quotas`]. They lie apart, since release 0.1 could not read them.
        quota_rules "QuotaRules" if set: Vec<Rule>,
        /// The tasks that get this policy through their workload identity.
        attachment "JobACL": Option<Attachment>,
        /// The index at which it was created.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
    }
}

impl Policy {
    /// The name of the policy for callers without a token.
    pub const ANONYMOUS: &str = "anonymous";

    /// Gives it `rules`, each in the field that it belongs in.
    #[must_use]
    pub fn with_rules(self, rules: Vec<Rule>) -> Self {
        let (quota_rules, rules) = rules.into_iter().partition(|rule| rule.scope == Scope::Quotas);
        Self { rules, quota_rules, ..self }
    }

    /// All its rules.
    pub fn all_rules(&self) -> impl Iterator<Item = &Rule> + Clone {
        self.rules.iter().chain(&self.quota_rules)
    }
}

block! {
    /// The tasks that a policy is attached to. A name that is empty stands for all.
    pub struct Attachment {
        /// The tasks' namespace.
        namespace "Namespace": Namespace = Namespace::default(),
        /// The tasks' job, or its parent job.
        job "JobID": String,
        /// The tasks' group.
        group "Group": String,
        /// The task's name.
        task "Task": String,
    }
}

impl Attachment {
    /// Whether the policy is attached to `task`.
    pub fn covers(&self, task: &TaskName) -> bool {
        let parts = [
            (&self.job, task.job.id.as_str()),
            (&self.group, &task.group),
            (&self.task, &task.task),
        ];
        self.namespace == task.job.namespace
            && parts.iter().all(|(wanted, own)| wanted.is_empty() || wanted == own)
    }
}

block! {
    /// Policies that tokens get together.
    pub struct Role {
        /// Identifies it.
        id "ID": RoleId,
        /// The role's name, which is unique.
        name "Name": String,
        /// What it is for.
        description "Description": String,
        /// The names of its policies.
        policies "Policies": Vec<String>,
        /// The index at which it was created.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
    }
}

impl crate::Record for Policy {
    type Key = String;
    const IS_GLOBAL: bool = true;

    fn key(&self) -> String {
        self.name.clone()
    }
}

impl crate::Record for Role {
    type Key = RoleId;
    const IS_GLOBAL: bool = true;

    fn key(&self) -> RoleId {
        self.id
    }
}
