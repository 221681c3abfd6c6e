//! Telling others where services are, and learning whether they are healthy.

use async_trait::async_trait;

use crate::block::{block, words};
use crate::job::{Check, Service};
use crate::{AllocId, Index, JobKey, NodeId, Timestamp};

/// A place where services are announced and checked, such as Consul or the cluster's own state.
///
/// A registry retries until the latest request takes effect, so a brief outage is not an error.
#[async_trait]
pub trait ServiceRegistry: Send + Sync {
    /// Makes these the services of `workload.id`, in place of any that it had. Idempotent.
    ///
    /// Fails only if the registry can never do what is asked, such as run that kind of check.
    async fn register(&self, workload: Workload) -> Result<(), RegistryError>;

    /// Withdraws the services of `workload`, if it has any, and forgets their checks' results.
    async fn deregister(&self, workload: &str) -> Result<(), RegistryError>;

    /// The result of each check of `workload`, as soon as their ids or statuses differ from `known`.
    ///
    /// With `None` it answers at once. A check that has not run yet is [`CheckStatus::Pending`].
    /// Dropping the future is safe.
    async fn check_results(
        &self,
        workload: &str,
        known: Option<&[CheckResult]>,
    ) -> Vec<CheckResult>;

    /// Takes the result of a script check, which a registry cannot run by itself.
    async fn report_check(&self, _result: CheckResult) {}
}

/// Why a registry cannot take a service.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RegistryError {
    /// The service asks for something that this registry does not have.
    #[error("service {service:?} cannot be registered: {reason}")]
    Unsupported {
        /// The service's name.
        service: String,
        /// What it asks for.
        reason: String,
    },
    /// The registry has been shut down.
    #[error("the service registry has been shut down")]
    Closed,
}

block! {
    /// Services that come and go together: those of one task, or of one group.
    pub struct Workload {
        /// Identifies it to the registry, such as `ALLOC-group-web`.
        id "ID": String,
        /// The allocation that it belongs to, if it runs in a cluster.
        alloc_id "AllocID": Option<AllocId>,
        /// That allocation's job.
        job "Job": JobKey,
        /// That allocation's name.
        alloc_name "AllocName": String,
        /// The task, unless the services are the group's.
        task "Task": Option<String>,
        /// Its services.
        services "Services": Vec<ServiceInstance>,
    }
}

block! {
    /// A service at a known address.
    #[non_exhaustive]
    pub struct ServiceInstance {
        /// Identifies it among all instances: `_nomad-task-ALLOC-TASK-NAME-PORT` in a cluster.
        id "ID": String,
        /// Its block, with references resolved and a canary's tags and meta put in place.
        service "Service": Service,
        /// The address to announce.
        address "Address": String,
        /// The port to announce; 0 for none.
        port "Port": u16,
        /// Its checks, which take the place of those in `service`.
        checks "Checks": Vec<CheckInstance>,
        /// The ports that its `connect` block may name.
        ports "Ports": Vec<crate::AssignedPort>,
        /// What it is registered with, in place of the registry's own token.
        token "Token": Option<crate::Secret>,
    }
}

block! {
    /// A check of a known address.
    pub struct CheckInstance {
        /// Identifies it among all checks, and changes when its settings do.
        id "ID": String,
        /// Its block, with references resolved.
        check "Check": Check,
        /// The address to test.
        address "Address": String,
        /// The port to test.
        port "Port": u16,
    }
}

words! {
    /// What a check last showed.
    pub enum CheckStatus {
        /// It has not run yet.
        Pending = "pending",
        /// It passed.
        Passing = "success",
        /// It passed with a warning.
        Warning = "warning",
        /// It failed.
        Critical = "failure",
    }
}

block! {
    /// The last run of a check.
    pub struct CheckResult {
        /// The [`CheckInstance::id`].
        id "ID": String,
        /// What it showed.
        status "Status": CheckStatus,
        /// The answer, or why there was none.
        output "Output": String,
        /// The status of an HTTP answer.
        status_code "StatusCode": Option<u16>,
        /// When it ran.
        time "Time": Timestamp,
    }
}

impl CheckResult {
    /// Whether two sets of results are for the same checks, in the same order and statuses.
    pub fn same_statuses(these: &[Self], those: &[Self]) -> bool {
        let key = |result: &Self| (result.id.clone(), result.status);
        these.iter().map(key).eq(those.iter().map(key))
    }
}

block! {
    /// An instance of a service in the cluster's own catalogue.
    pub struct ServiceRegistration {
        /// The [`ServiceInstance::id`].
        id "ID": String,
        /// The service's name.
        name "ServiceName": String,
        /// The job that offers it, whose namespace it is found in.
        job "Job": JobKey,
        /// The allocation that offers it.
        alloc_id "AllocID": AllocId,
        /// That allocation's node.
        node_id "NodeID": NodeId,
        /// That node's datacenter.
        datacenter "Datacenter": String,
        /// Its tags.
        tags "Tags": Vec<String>,
        /// Its address.
        address "Address": String,
        /// Its port.
        port "Port": u16,
        /// The index of the write that registered it.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
    }
}
