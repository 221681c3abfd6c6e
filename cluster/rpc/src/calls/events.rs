//! The stream of what happens in a region.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::acl::{Capability, Policy, Role, Token};
use drover_model::{
    Allocation, Deployment, Evaluation, Index, JobId, JobRecord, Managed, Namespace, Node, NodeId,
    ServiceRegistration, tables,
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
        /// The Raft index to start at, if still buffered; `None` for new events only.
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
        /// The write's Raft index.
        index: Index,
        /// The events that the write caused.
        events: Vec<Event>,
        /// The names of the nodes that its allocations are on.
        node_names: BTreeMap<NodeId, String>,
    }
}

/// Something that happened to a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// What happened, by Nomad's name for it, such as `JobRegistered`.
    pub kind: Cow<'static, str>,
    /// The record afterwards, or as it last was.
    pub subject: Subject,
    /// Whether it is a job that is gone, and not only stopped.
    #[serde(default)]
    pub is_purge: bool,
}

macro_rules! subjects {
    ($($variant:ident($record:ty) $field:ident $topic:ident $details:tt)*) => {
        /// The record that an event is about. None of these types holds a secret.
        #[derive(Clone, Debug, Serialize, Deserialize)]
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
            /// A policy.
            Policy(Arc<Policy>),
            /// A role.
            Role(Arc<Role>),
            /// A token.
            Token(Arc<Token>),
            $(#[doc = concat!("A record of the table `", stringify!($field), "`.")] $variant(Arc<$record>),)*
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
                    Self::Policy(_) => "ACLPolicy",
                    Self::Role(_) => "ACLRole",
                    Self::Token(_) => "ACLToken",
                    $(Self::$variant(_) => <$record>::EVENT_TOPIC.unwrap_or_default(),)*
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
                    Self::Node(_) | Self::Policy(_) | Self::Role(_) | Self::Token(_) => None,
                    $(Self::$variant(_) => None,)*
                }
            }

            /// The keys that a topic filter can match: the record's id, then the ids of its owners.
            pub fn keys(&self) -> Vec<String> {
                match self {
                    Self::Job(record) => vec![record.job().id.to_string()],
                    Self::Alloc(alloc) => within(alloc.id, &alloc.job().id, alloc.deployment_id),
                    Self::Eval(eval) => within(eval.id, &eval.job.id, eval.deployment_id),
                    Self::Deployment(it) => vec![it.id.to_string(), it.job.id.to_string()],
                    Self::Service(it) => within(&it.id, &it.job.id, Some(&it.name)),
                    Self::Node(node) => vec![node.id.to_string()],
                    Self::Policy(policy) => vec![policy.name.clone()],
                    Self::Role(role) => vec![role.id.to_string(), role.name.clone()],
                    Self::Token(token) => vec![token.accessor.to_string()],
                    $(Self::$variant(record) => vec![record.name().to_owned()],)*
                }
            }
        }
    };
}

tables!(managed => subjects);

fn within(own: impl ToString, job: &JobId, more: Option<impl ToString>) -> Vec<String> {
    [own.to_string(), job.to_string()].into_iter().chain(more.map(|it| it.to_string())).collect()
}

impl Event {
    /// Says that `kind` happened to `subject`.
    pub fn new(kind: impl Into<Cow<'static, str>>, subject: Subject) -> Self {
        Self { kind: kind.into(), subject, is_purge: false }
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
