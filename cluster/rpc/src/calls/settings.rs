//! A region's namespaces, node pools and scheduler settings, and its housekeeping.

use std::sync::Arc;

use drover_model::{Index, Namespace, NamespaceRecord, NodePool, SchedulerConfig};

use super::Written;
use crate::Permission::{self, Anyone, Management};
use crate::Route::{AnyServer, Global, Read, Write};
use crate::call::{calls, records};
use drover_model::acl::{Capability, Scope};

calls! {
    /// Lists the namespaces.
    ListNamespaces "namespace.list" {;
        /// Only this one.
        name: Option<Namespace>,
    } -> Vec<Arc<NamespaceRecord>>, |call| (Read, call.name.clone().map_or(Anyone, Permission::Within));

    /// Asks whose names the caller may see. An agent asks this before it gives its metrics.
    GetVisibility "namespace.visibility" {} -> Visibility, |_| (AnyServer, Anyone);

    /// Adds or changes a namespace.
    PutNamespace "namespace.put" {
        /// The namespace.
        namespace: NamespaceRecord,
    } -> Written, |_| (Global, Management);

    /// Removes a namespace that no live job is in.
    DeleteNamespace "namespace.delete" {
        /// Its name.
        name: Namespace,
    } -> Written, |_| (Global, Management);

    /// Lists the node pools.
    ListNodePools "pool.list" {;
        /// Only this one.
        name: Option<String>,
    } -> Vec<Arc<NodePool>>, |call| (Read, Anyone.and_pool(call.name.as_deref()));

    /// Adds or changes a node pool.
    PutNodePool "pool.put" {
        /// The pool.
        pool: NodePool,
    } -> Written, |call| (Global, Permission::on_pool(&call.pool.name, Capability::Write));

    /// Removes a node pool that has no node and no live job.
    DeleteNodePool "pool.delete" {
        /// Its name.
        name: String,
    } -> Written, |call| (Global, Permission::on_pool(&call.name, Capability::Delete));

    /// Reads the scheduler's settings.
    GetSchedulerConfig "scheduler.config" {} -> Arc<SchedulerConfig>, |_| (Read, Permission::READ_OPERATOR);

    /// Changes the scheduler's settings. The reply is `None` if they were not at the index.
    SetSchedulerConfig "scheduler.set-config" {
        /// The settings.
        config: SchedulerConfig;
        /// The `modify_index` that the present ones must have.
        expected_index: Option<Index>,
    } -> Option<Written>, |_| (Write, Permission::Over(Scope::Operator, Capability::Write));

    /// Removes all that has ended, however recently.
    CollectGarbage "system.collect" {} -> (), |_| (Write, Management);

    /// Counts every job's allocations anew.
    ReconcileSummaries "system.reconcile-summaries" {} -> Written, |_| (Write, Management);
}

records! {
    /// Whose names a caller may see.
    Visibility {
        /// Whether it may see all, those of tokens included.
        is_management: bool,
        /// The namespaces whose jobs it may read.
        namespaces: Vec<Namespace>,
    }
}
