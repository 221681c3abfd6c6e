//! What a caller must be allowed.

use drover_model::{AllocId, DeploymentId, EvalId, Namespace, NodeId};

/// What a call asks of its caller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// Nothing.
    Public,
    /// This capability in this namespace.
    In(Namespace, Capability),
    /// This capability in each namespace that a record of the answer comes from.
    Listing(Capability),
    /// This capability in the namespace of this allocation.
    OfAlloc(AllocId, Capability),
    /// This capability in the namespace of this evaluation.
    OfEval(EvalId, Capability),
    /// This capability in the namespace of this deployment.
    OfDeployment(DeploymentId, Capability),
    /// This access to nodes.
    Nodes(Level),
    /// This access to agents.
    Agents(Level),
    /// This access to the cluster's own workings.
    Operator(Level),
    /// Every right there is.
    Management,
    /// To be this node, by its secret.
    OwnNode(NodeId),
    /// To be a server of the cluster.
    Server,
}

/// Something that can be allowed within a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// To see which jobs there are.
    ListJobs,
    /// To see a job and its allocations, evaluations and deployments.
    ReadJob,
    /// To register, change and stop jobs.
    SubmitJob,
    /// To dispatch parameterized jobs.
    DispatchJob,
    /// To change a group's count.
    ScaleJob,
    /// To read tasks' output.
    ReadLogs,
    /// To read allocations' files.
    ReadFs,
    /// To signal, restart and stop allocations.
    AllocLifecycle,
}

/// How much access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// To look.
    Read,
    /// To look and to change.
    Write,
}
