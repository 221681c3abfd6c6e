//! The stream of what happens in a region.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::acl::{Capability, Policy, Role, Token};
use drover_model::{
    Allocation, Deployment, DeploymentId, Evaluation, Index, JobRecord, Namespace, Node, NodeId,
    NodePool, ServiceRegistration,
};
use serde::{Deserialize, Serialize};

use super::AllocSet;
use crate::call::{calls, records};
use crate::{Permission, Route};

calls! {
    /// Streams events, in the order of their writes. It ends with an error if it has to skip any.
    FollowEvents "events.follow" {
        /// Pairs of a topic and a key, either of which may be `*`. An event must match one.
        topics: Vec<(String, String)>;
        /// The namespace; `None` for all. Nodes and pools are in every one.
        namespace: Option<Namespace>,
        /// The first write that is wanted, as far as it is still held; `None` for the next.
        from: Option<Index>,
    } -> Events, |call| (Route::AnyServer, Permission::All(call.topics.iter().map(|(topic, _)| to_follow(topic, &call.namespace)).collect()));
}

fn to_follow(topic: &str, namespace: &Option<Namespace>) -> Permission {
    match topic {
        "Allocation" | "Deployment" | "Evaluation" | "Job" | "Service" | "CSIPlugin"
        | "CSIVolume" | "HostVolume" => Permission::Listing(namespace.clone(), Capability::ReadJob),
        "Node" => Permission::READ_NODES,
        "Operator" => Permission::READ_OPERATOR,
        _ => Permission::Management,
    }
}

records! {
    /// Events of one write. A large write comes in several of these.
    Events {
        /// The write.
        index: Index,
        /// What it did.
        events: Vec<Event>,
        /// The names of the nodes that its allocations are on.
        node_names: BTreeMap<NodeId, String>,
    }
}

/// Something that happened to a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened, by Nomad's name for it, such as `JobRegistered`.
    pub kind: Cow<'static, str>,
    /// The record afterwards, or as it last was.
    pub subject: Subject,
    /// Whether it is a job that is gone, and not only stopped.
    #[serde(default)]
    pub is_purge: bool,
}

/// The record that an event is about. None of these types holds a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Subject {
    /// A job.
    Job(Arc<JobRecord>),
    /// An allocation.
    Alloc(#[serde(with = "with_its_job")] Arc<Allocation>),
    /// An evaluation.
    Eval(Arc<Evaluation>),
    /// A deployment.
    Deployment(Arc<Deployment>),
    /// An instance of a native service.
    Service(Arc<ServiceRegistration>),
    /// A node.
    Node(Arc<Node>),
    /// A node pool.
    NodePool(Arc<NodePool>),
    /// A policy.
    Policy(Arc<Policy>),
    /// A role.
    Role(Arc<Role>),
    /// A token.
    Token(Arc<Token>),
}

impl Event {
    /// Says that `kind` happened to `subject`.
    #[doc(hidden)] // For the server.
    pub fn new(kind: &'static str, subject: Subject) -> Self {
        Self { kind: kind.into(), subject, is_purge: false }
    }
}

impl Subject {
    /// Nomad's name for its kind of record.
    pub fn topic(&self) -> &'static str {
        match self {
            Self::Job(_) => "Job",
            Self::Alloc(_) => "Allocation",
            Self::Eval(_) => "Evaluation",
            Self::Deployment(_) => "Deployment",
            Self::Service(_) => "Service",
            Self::Node(_) => "Node",
            Self::NodePool(_) => "NodePool",
            Self::Policy(_) => "ACLPolicy",
            Self::Role(_) => "ACLRole",
            Self::Token(_) => "ACLToken",
        }
    }

    /// Its namespace, if it is in one.
    pub fn namespace(&self) -> Option<&Namespace> {
        match self {
            Self::Job(record) => Some(&record.job().namespace),
            Self::Alloc(alloc) => Some(&alloc.job().namespace),
            Self::Eval(eval) => Some(&eval.job.namespace),
            Self::Deployment(deployment) => Some(&deployment.job.namespace),
            Self::Service(instance) => Some(&instance.job.namespace),
            Self::Node(_)
            | Self::NodePool(_)
            | Self::Policy(_)
            | Self::Role(_)
            | Self::Token(_) => None,
        }
    }

    /// The keys that select it: its own id, and then those of what it belongs to.
    pub fn keys(&self) -> Vec<String> {
        let within = |own: String, job: &str, more: Option<String>| {
            [own, job.to_owned()].into_iter().chain(more).collect()
        };
        let text = |id: DeploymentId| id.to_string();
        match self {
            Self::Job(record) => vec![record.job().id.to_string()],
            Self::Alloc(alloc) => {
                within(alloc.id.to_string(), alloc.job().id.as_str(), alloc.deployment_id.map(text))
            }
            Self::Eval(eval) => {
                within(eval.id.to_string(), eval.job.id.as_str(), eval.deployment_id.map(text))
            }
            Self::Deployment(deployment) => {
                within(text(deployment.id), deployment.job.id.as_str(), None)
            }
            Self::Service(instance) => within(
                instance.id.to_string(),
                instance.job.id.as_str(),
                Some(instance.name.to_string()),
            ),
            Self::Node(node) => vec![node.id.to_string()],
            Self::NodePool(pool) => vec![pool.name.clone()],
            Self::Policy(policy) => vec![policy.name.clone()],
            Self::Role(role) => vec![role.id.to_string(), role.name.clone()],
            Self::Token(token) => vec![token.accessor.to_string()],
        }
    }
}

mod with_its_job {
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use super::{AllocSet, Allocation, Arc, Deserialize, Serialize};

    pub(super) fn serialize<S: Serializer>(
        alloc: &Arc<Allocation>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        AllocSet(vec![Arc::clone(alloc)]).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Arc<Allocation>, D::Error> {
        AllocSet::deserialize(deserializer)?
            .0
            .pop()
            .ok_or_else(|| D::Error::custom("an event came without its allocation"))
    }
}
