//! What users ask about allocations, evaluations, deployments and services.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::write::StopAlloc;
use drover_model::{
    AllocId, Deployment, DeploymentId, EvalId, EvalStatus, Evaluation, JobKey, Namespace, NodeId,
    ServiceRegistration,
};
use serde::{Deserialize, Serialize};

use super::{AllocSet, Listing, Written};
use crate::Permission::{self, OfAlloc, OfDeployment, OfEval};
use crate::Route::{Read, Write};
use crate::call::{calls, impl_calls, records};
use drover_model::acl::Capability::{self, AllocLifecycle, ReadJob};

impl_calls! {
    StopAlloc "alloc.stop" => Written, |call| (Write, OfAlloc(call.alloc, AllocLifecycle));
}

calls! {
    /// Lists allocations.
    ListAllocs "alloc.list" {
        /// The namespace, prefix and page to list.
        listing: Listing,
    } -> Allocs, |call| (Read, Permission::Listing(call.listing.namespace.clone(), ReadJob));

    /// Reads an allocation; the reply holds it or nothing.
    GetAlloc "alloc.get" {
        /// The allocation.
        alloc: AllocId,
    } -> Allocs, |call| (Read, OfAlloc(call.alloc, ReadJob));

    /// Lists evaluations.
    ListEvals "eval.list" {
        /// The namespace, prefix and page to list.
        listing: Listing;
        /// Only those of the job with this id.
        job: Option<String>,
        /// Only those with this status.
        status: Option<EvalStatus>,
    } -> Vec<Arc<Evaluation>>, |call| (Read, Permission::Listing(call.listing.namespace.clone(), ReadJob));

    /// Reads an evaluation, which comes first in the reply if it exists.
    GetEval "eval.get" {
        /// The evaluation.
        eval: EvalId;
        /// Whether to include the evaluations that led to it or follow from it.
        related: bool,
    } -> Vec<Arc<Evaluation>>, |call| (Read, OfEval(call.eval, ReadJob));

    /// Lists the allocations that an evaluation placed or updated.
    EvalAllocs "eval.allocs" {
        /// The evaluation.
        eval: EvalId,
    } -> Allocs, |call| (Read, OfEval(call.eval, ReadJob));

    /// Lists deployments.
    ListDeployments "deployment.list" {
        /// The namespace, prefix and page to list.
        listing: Listing,
    } -> Vec<Arc<Deployment>>, |call| (Read, Permission::Listing(call.listing.namespace.clone(), ReadJob));

    /// Reads a deployment.
    GetDeployment "deployment.get" {
        /// The deployment.
        deployment: DeploymentId,
    } -> Option<Arc<Deployment>>, |call| (Read, OfDeployment(call.deployment, ReadJob));

    /// Lists a deployment's allocations.
    DeploymentAllocs "deployment.allocs" {
        /// The deployment.
        deployment: DeploymentId,
    } -> Allocs, |call| (Read, OfDeployment(call.deployment, ReadJob));

    /// Applies an operator's action to a deployment, such as pausing or promoting it.
    UpdateDeployment "deployment.steer" {
        /// The deployment.
        deployment: DeploymentId,
        /// What is done to it.
        action: DeploymentAction,
    } -> Written, |call| (Write, OfDeployment(call.deployment, call.action.capability()));

    /// Lists instances of native services.
    ListServices "service.list" {
        /// The namespace; `None` for all.
        namespace: Option<Namespace>;
        /// Only those of the service with this name.
        name: Option<String>,
        /// Only those of this job.
        job: Option<JobKey>,
        /// Only those of this allocation.
        alloc: Option<AllocId>,
    } -> Vec<Arc<ServiceRegistration>>, |call| (Read, call.alloc.map_or_else(|| Permission::Services(call.namespace.clone()), |alloc| OfAlloc(alloc, ReadJob)));

    /// Finds the ids of each kind that begin with a prefix.
    Search "search.prefix" {
        /// The namespace and the prefix. The limit holds for each kind.
        listing: Listing,
        /// The kind, such as `jobs` or `allocs`, or `all`.
        kind: String,
    } -> BTreeMap<String, Vec<String>>, |_| (Read, Permission::Anyone);

    /// Finds the names of each kind that contain a text, best matches first.
    FuzzySearch "search.fuzzy" {
        /// The namespace, and the text as the prefix. The limit holds for each kind.
        listing: Listing,
        /// The kind, such as `jobs` or `allocs`, or `all`.
        kind: String,
    } -> BTreeMap<String, Vec<Match>>, |_| (Read, Permission::Anyone);
}

/// What an operator can do to a deployment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DeploymentAction {
    /// Ends it as failed.
    Fail,
    /// Pauses the deployment.
    Pause,
    /// Resumes a paused deployment.
    Resume,
    /// Promotes the canaries of these groups, or of all if none is named.
    Promote(Vec<String>),
    /// Says which allocations are healthy (`true`) and which are not.
    Judge(Vec<(AllocId, bool)>),
    /// Marks a deployment that waits for other regions as successful.
    Unblock,
}

impl DeploymentAction {
    fn capability(&self) -> Capability {
        match self {
            Self::Fail => Capability::FailDeployment,
            Self::Pause | Self::Resume => Capability::PauseDeployment,
            Self::Promote(_) => Capability::PromoteDeployment,
            Self::Judge(_) => Capability::JudgeAllocs,
            Self::Unblock => Capability::UnblockDeployment,
        }
    }
}

records! {
    /// Allocations, with what is shown beside them.
    Allocs {
        /// The allocations.
        set: AllocSet,
        /// The names of their nodes.
        node_names: BTreeMap<NodeId, String>,
        /// For allocations shown in full: the nodes available to each job version.
        reach: BTreeMap<drover_model::Index, ReadyNodes>,
    }

    /// The ready nodes that are available to a job.
    ReadyNodes {
        /// How many its pool has.
        in_pool: u32,
        /// How many of those each of its datacenters has.
        by_datacenter: BTreeMap<String, u32>,
    }

    /// A name that a search has found.
    Match {
        /// The name.
        name: String,
        /// The ids of what it is found in, outermost first.
        scope: Vec<String>,
    }
}
