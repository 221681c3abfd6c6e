//! A region's namespaces, node pools and scheduler settings, and its housekeeping.

use std::sync::Arc;

use drover_model::{Index, Namespace, NamespaceRecord, NodePool, SchedulerConfig};

use super::Written;
use crate::Permission::{self, Management, Nodes, Operator};
use crate::Route::{Read, Write};
use crate::call::calls;
use crate::{Capability, Level};

calls! {
    /// Lists the namespaces.
    ListNamespaces "namespace.list" {} -> Vec<Arc<NamespaceRecord>>, |_| (Read, Permission::Listing(Capability::ListJobs));

    /// Adds or changes a namespace.
    PutNamespace "namespace.put" {
        /// The namespace.
        namespace: NamespaceRecord,
    } -> Written, |_| (Write, Management);

    /// Removes a namespace that no live job is in.
    DeleteNamespace "namespace.delete" {
        /// Its name.
        name: Namespace,
    } -> Written, |_| (Write, Management);

    /// Lists the node pools.
    ListNodePools "pool.list" {} -> Vec<Arc<NodePool>>, |_| (Read, Nodes(Level::Read));

    /// Adds or changes a node pool.
    PutNodePool "pool.put" {
        /// The pool.
        pool: NodePool,
    } -> Written, |_| (Write, Management);

    /// Removes a node pool that has no node and no live job.
    DeleteNodePool "pool.delete" {
        /// Its name.
        name: String,
    } -> Written, |_| (Write, Management);

    /// Reads the scheduler's settings.
    GetSchedulerConfig "scheduler.config" {} -> Arc<SchedulerConfig>, |_| (Read, Operator(Level::Read));

    /// Changes the scheduler's settings. The reply is `None` if they were not at the index.
    SetSchedulerConfig "scheduler.set-config" {
        /// The settings.
        config: SchedulerConfig;
        /// The `modify_index` that the present ones must have.
        expected_index: Option<Index>,
    } -> Option<Written>, |_| (Write, Operator(Level::Write));

    /// Removes all that has ended, however recently.
    CollectGarbage "system.collect" {} -> (), |_| (Write, Management);

    /// Counts every job's allocations anew.
    ReconcileSummaries "system.reconcile-summaries" {} -> Written, |_| (Write, Management);
}
