//! What a set of policies allows.

use std::sync::Arc;

use super::{Capability, Policy, Rule, Scope};
use crate::{Allocation, JobKey, Namespace};

/// A task as policies know it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskName {
    /// Its job, or the periodic or parameterized one that launched it.
    pub job: JobKey,
    /// Its group.
    pub group: String,
    /// Its own name.
    pub task: String,
}

impl TaskName {
    /// The task `task` of `alloc`.
    pub fn of(alloc: &Allocation, task: &str) -> Self {
        let job = alloc.job();
        let id = job.family_id();
        Self {
            job: JobKey::new(job.namespace.clone(), id.clone()),
            group: alloc.group().name.clone(),
            task: task.to_owned(),
        }
    }

    fn owns_variable(&self, namespace: &Namespace, path: &str) -> bool {
        let mut own = "nomad/jobs".to_owned();
        *namespace == self.job.namespace
            && (path == own
                || [self.job.id.as_str(), &self.group, &self.task].into_iter().any(|part| {
                    own.extend(["/", part]);
                    path == own
                }))
    }
}

/// What a caller may do. The default is nothing.
///
/// Of the rules whose names match, only those with the closest name count. They add up, unless one
/// of them denies.
#[derive(Clone, Debug, Default)]
pub struct Rights {
    is_management: bool,
    policies: Vec<Arc<Policy>>,
    task: Option<TaskName>,
}

impl Rights {
    /// The rights of a management token, which allow everything.
    pub fn management() -> Self {
        Self { is_management: true, ..Self::default() }
    }

    /// What `policies` allow together.
    pub fn of(policies: Vec<Arc<Policy>>) -> Self {
        Self { policies, ..Self::default() }
    }

    /// Adds a task's implicit rights: to read services, and the variables of its job.
    #[must_use]
    pub fn for_task(self, task: TaskName) -> Self {
        Self { task: Some(task), ..self }
    }

    /// Whether these are management rights, which allow everything.
    pub fn is_management(&self) -> bool {
        self.is_management
    }

    /// The policies that these rights come from.
    pub fn policies(&self) -> &[Arc<Policy>] {
        &self.policies
    }

    /// Whether `capability` is allowed in `scope`. A `*` in `scope` is not a wildcard.
    pub fn allows(&self, scope: &Scope, capability: Capability) -> bool {
        if self.is_management {
            return true;
        }
        let Some(granted) = self.granted(scope) else { return false };
        let is_granted = granted.iter().any(|held| held.includes(capability));
        let Scope::Variables(namespace, path) = scope else { return is_granted };
        let is_own = Capability::Read.includes(capability)
            && self
                .task
                .as_ref()
                .is_some_and(|task| task.owns_variable(&namespace.as_str().into(), path));
        (is_granted || is_own) && self.granted(&Scope::Namespace(namespace.clone())).is_some()
    }

    /// Whether `capability` is allowed in `namespace`.
    pub fn in_namespace(&self, namespace: &Namespace, capability: Capability) -> bool {
        self.is_management || self.allows(&Scope::Namespace(namespace.to_string()), capability)
    }

    /// Whether the native services of `namespace` may be read.
    pub fn reads_services(&self, namespace: &Namespace) -> bool {
        self.in_namespace(namespace, Capability::ReadJob)
            || self.task.is_some()
                && self.granted(&Scope::Namespace(namespace.to_string())).is_some()
    }

    /// Whether anything at all is allowed in `namespace`.
    pub fn sees_namespace(&self, namespace: &Namespace) -> bool {
        let name = namespace.as_str();
        let opens_variables = |rule: &Rule| {
            matches!(&rule.scope, Scope::Variables(pattern, _) if distance(pattern, name).is_some())
                && !rule.capabilities.contains(&Capability::Deny)
        };
        self.is_management
            || self
                .granted(&Scope::Namespace(name.to_owned()))
                .is_some_and(|granted| !granted.is_empty() || self.rules().any(opens_variables))
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> + Clone {
        self.policies.iter().flat_map(|policy| policy.all_rules())
    }

    /// `None` if it is denied. Of names that are equally close any may deny, and the first grants.
    fn granted(&self, scope: &Scope) -> Option<Vec<Capability>> {
        let matching =
            self.rules().filter_map(|rule| Some((remoteness(&rule.scope, scope)?, rule)));
        let Some((least, first)) = matching.clone().map(|(far, rule)| (far, &rule.scope)).min()
        else {
            return Some(Vec::new());
        };
        let closest = matching.filter(|(far, _)| *far == least).map(|(_, rule)| rule);
        let is_denied = closest.clone().any(|rule| rule.capabilities.contains(&Capability::Deny));
        (!is_denied).then(|| {
            closest
                .filter(|rule| rule.scope == *first)
                .flat_map(|rule| &rule.capabilities)
                .copied()
                .collect()
        })
    }
}

/// How loosely a rule's scope matches: whether it needs a `*`, and how much its stars stand for.
fn remoteness(rule: &Scope, wanted: &Scope) -> Option<(bool, usize)> {
    let covered = match (rule, wanted) {
        (Scope::Namespace(pattern), Scope::Namespace(name))
        | (Scope::NodePool(pattern), Scope::NodePool(name))
        | (Scope::HostVolume(pattern), Scope::HostVolume(name)) => distance(pattern, name)?,
        (Scope::Variables(namespaces, paths), Scope::Variables(namespace, path)) => {
            distance(namespaces, namespace)? + distance(paths, path)?
        }
        _ => (rule == wanted).then_some(0)?,
    };
    Some((rule != wanted, covered))
}

/// How many bytes of `name` the stars of `pattern` stand for, if it matches.
fn distance(pattern: &str, name: &str) -> Option<usize> {
    crate::fits_wildcards(pattern, name)
        .then(|| name.len() - pattern.bytes().filter(|&byte| byte != b'*').count())
}
