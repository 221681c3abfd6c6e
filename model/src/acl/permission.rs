//! The permissions that API calls require.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Capability, Scope};
use crate::job::VolumeType;
use crate::{AllocId, DeploymentId, EvalId, Job, JobKey, Namespace, NodeId, VariableKey};

/// What a call requires of its caller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Permission {
    /// No permission is required.
    Public,
    /// No token, or a valid one. The answer holds only what its caller may see.
    Anyone,
    /// A valid token or identity, even where access control is off.
    Identified,
    /// This capability in this scope.
    Over(Scope, Capability),
    /// This capability in this namespace, or with `None` in at least one.
    Listing(Option<Namespace>, Capability),
    /// To read services in this namespace, or with `None` in at least one.
    Services(Option<Namespace>),
    /// Any capability in this namespace.
    Within(Namespace),
    /// To read all quotas, or any capability in a namespace that has this one.
    ReadQuota(String),
    /// This capability in the namespace of this job.
    OfJob(JobKey, Capability),
    /// This capability in the namespace of this allocation.
    OfAlloc(AllocId, Capability),
    /// This capability in the namespace of this evaluation.
    OfEval(EvalId, Capability),
    /// This capability in the namespace of this deployment.
    OfDeployment(DeploymentId, Capability),
    /// Each of these.
    All(Vec<Permission>),
    /// Management rights.
    Management,
    /// To be this node, by its secret.
    OwnNode(NodeId),
    /// To be the node of the first allocation, which takes over the disk of the second.
    #[serde(rename = "Heir")]
    Replacement(AllocId, AllocId),
    /// To be a server of the region.
    Server,
    /// To be a server of any region.
    Federated,
}

impl Permission {
    /// To look at nodes.
    pub const READ_NODES: Self = Self::Over(Scope::Nodes, Capability::Read);
    /// To change nodes.
    pub const WRITE_NODES: Self = Self::Over(Scope::Nodes, Capability::Write);
    /// To look at agents.
    pub const READ_AGENTS: Self = Self::Over(Scope::Agents, Capability::Read);
    /// To change agents.
    pub const WRITE_AGENTS: Self = Self::Over(Scope::Agents, Capability::Write);
    /// To read operator settings, such as autopilot and the scheduler configuration.
    pub const READ_OPERATOR: Self = Self::Over(Scope::Operator, Capability::Read);

    /// `capability` over the node pool `name`.
    pub fn on_pool(name: &str, capability: Capability) -> Self {
        Self::Over(Scope::NodePool(name.to_owned()), capability)
    }

    /// `capability` over the variable `key`.
    pub fn on_variable(key: &VariableKey, capability: Capability) -> Self {
        Self::Over(Scope::Variables(key.namespace.to_string(), key.path.clone()), capability)
    }

    /// `capability` in the namespace of `job`.
    pub fn on_job(job: &JobKey, capability: Capability) -> Self {
        Self::OfJob(job.clone(), capability)
    }

    /// To mount the host volumes that `job` asks for.
    pub fn to_mount(job: &Job) -> Self {
        let volumes = job.groups.iter().flat_map(|group| group.volumes.values());
        let needs = volumes.filter(|volume| volume.kind == VolumeType::Host).map(|volume| {
            let capability = if volume.read_only {
                Capability::MountReadOnly
            } else {
                Capability::MountReadWrite
            };
            Self::Over(Scope::HostVolume(volume.source.clone()), capability)
        });
        Self::All(needs.collect())
    }

    /// What it takes to have `job` wait for other jobs, since its start tells how those fare.
    pub fn to_await(job: &Job) -> Self {
        match job.awaited_jobs().next() {
            Some(id) => Self::on_job(&JobKey::new(job.namespace.clone(), id), Capability::ReadJob),
            None => Self::All(Vec::new()),
        }
    }

    /// Also requires read access to the node pool `pool`, if one is given.
    #[must_use]
    pub fn and_pool(self, pool: Option<&str>) -> Self {
        pool.map(|name| Self::on_pool(name, Capability::Read)).into_iter().fold(self, Self::and)
    }

    /// Requires both this permission and `other`.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        if other == Self::All(Vec::new()) { self } else { Self::All(vec![self, other]) }
    }
}

/// What is needed, in the words of the policy language.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let within = |namespace: &Option<Namespace>| {
            namespace
                .as_ref()
                .map_or("any namespace".into(), |name| format!("namespace {:?}", name.as_str()))
        };
        match self {
            Self::Public | Self::Anyone => f.write_str("nothing"),
            Self::Identified => f.write_str("a token or an identity"),
            Self::Over(scope, capability) => match scope {
                Scope::Namespace(name) => write!(f, "{capability} in namespace {name:?}"),
                Scope::Variables(namespace, path) => {
                    write!(f, "{capability} on variable {path:?} in namespace {namespace:?}")
                }
                Scope::NodePool(name) => write!(f, "{capability} on node_pool {name:?}"),
                Scope::HostVolume(name) => write!(f, "{capability} on host_volume {name:?}"),
                Scope::Nodes => write!(f, "{capability} on node"),
                Scope::Agents => write!(f, "{capability} on agent"),
                Scope::Operator => write!(f, "{capability} on operator"),
                Scope::Quotas => write!(f, "{capability} on quota"),
            },
            Self::Listing(namespace, capability) => {
                write!(f, "{capability} in {}", within(namespace))
            }
            Self::Services(namespace) => write!(f, "read-job in {}", within(namespace)),
            Self::Within(namespace) => write!(f, "any right in namespace {:?}", namespace.as_str()),
            Self::ReadQuota(name) => {
                write!(f, "read on quota, or any right in a namespace with quota {name:?}")
            }
            Self::OfJob(job, capability) => write!(f, "{capability} for job {job}"),
            Self::OfAlloc(id, capability) => write!(f, "{capability} for allocation {id}"),
            Self::OfEval(id, capability) => write!(f, "{capability} for evaluation {id}"),
            Self::OfDeployment(id, capability) => write!(f, "{capability} for deployment {id}"),
            Self::All(parts) => {
                f.write_str(&parts.iter().map(Self::to_string).collect::<Vec<_>>().join(" and "))
            }
            Self::Management => f.write_str("a management token"),
            Self::OwnNode(id) => write!(f, "the secret of node {id}"),
            Self::Replacement(id, _) => write!(f, "the secret of the node of allocation {id}"),
            Self::Server | Self::Federated => f.write_str("a server's certificate"),
        }
    }
}
