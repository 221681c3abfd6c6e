//! Job health and node utilisation, summarised on the servers.

use std::sync::Arc;

use drover_model::acl::Capability;
use drover_model::{
    Capacity, Deployment, Explanation, JobHealth, JobKey, JobProgress, JobRecord, Node, Timestamp,
};

use super::{Listing, Supply};
use crate::Permission;
use crate::Route::Read;
use crate::call::{calls, records};

calls! {
    /// Reads a summary of a job's health.
    GetStanding "job.standing" {
        /// The job.
        job: JobKey,
    } -> Option<Standing>, |call| (Read, Permission::OfJob(call.job.clone(), Capability::ReadJob));

    /// Lists jobs with their health. A job that the caller may list but not read is a stub.
    ListStandings "job.standing.list" {
        /// The namespace, prefix and page to list.
        listing: Listing;
        /// Text that the id or name must contain, ignoring case. If empty, children are omitted.
        search: String,
    } -> Vec<Standing>, |call| (Read, Permission::Listing(call.listing.namespace.clone(), Capability::ListJobs));

    /// Reads the resource allocation of the region's nodes.
    GetLoad "node.load" {
        /// The page of nodes to report individually.
        listing: Listing;
        /// Text that those nodes' names must contain, ignoring case.
        search: String,
        /// Whether to compute the region's total, which visits every allocation.
        with_total: bool,
    } -> RegionLoad, |_| (Read, Permission::READ_NODES);
}

records! {
    /// A summary of a job's health.
    Standing {
        /// The job.
        record: Arc<JobRecord>,
        /// Whether it is up, if it is meant to keep running.
        health: Option<JobHealth>,
        /// Why allocations wait, as the scheduler last found.
        waiting: Explanation,
        /// How far it has come, unless it only launches others. A list leaves it out.
        progress: Option<JobProgress>,
        /// Its newest deployment.
        deployment: Option<Arc<Deployment>>,
        /// When it next runs, if it is periodic.
        next_launch: Option<Timestamp>,
    }

    /// The capacity of some nodes, and how much of it is allocated.
    Load {
        /// What allocations may take.
        allocatable: Capacity,
        /// What allocations have taken.
        used: Capacity,
        /// Each model of device.
        devices: Vec<Supply>,
        /// Each custom resource that the nodes declare.
        custom_resources: Vec<Supply>,
        /// The number of allocations.
        allocs: u64,
        /// The jobs that take the most, of those that the caller may read, largest first.
        jobs: Vec<(JobKey, Capacity)>,
    }

    /// The resource allocation of a region's nodes.
    RegionLoad {
        /// How many nodes there are.
        nodes: u64,
        /// How many of them are ready.
        ready: u64,
        /// The load of all ready nodes together.
        total: Load,
        /// The nodes that were asked for.
        listed: Vec<(Arc<Node>, Load)>,
    }
}
