//! How jobs fare and what fills nodes, summed up where the allocations are.

use std::sync::Arc;

use drover_model::acl::Capability;
use drover_model::{
    Capacity, Deployment, Explanation, JobHealth, JobKey, JobRecord, Node, Timestamp,
};

use super::Listing;
use crate::Permission;
use crate::Route::Read;
use crate::call::{calls, records};

calls! {
    /// Tells how a job fares.
    GetStanding "job.standing" {
        /// The job.
        job: JobKey,
    } -> Option<Standing>, |call| (Read, Permission::OfJob(call.job.clone(), Capability::ReadJob));

    /// Lists jobs with how each fares. One that may be listed and not read has only its stub.
    ListStandings "job.standing.list" {
        /// Which.
        listing: Listing;
        /// What their ids or names must hold, in any case. Without it, launched jobs are left out.
        search: String,
    } -> Vec<Standing>, |call| (Read, Permission::Listing(call.listing.namespace.clone(), Capability::ListJobs));

    /// Tells what fills the region's nodes.
    GetLoad "node.load" {
        /// The nodes to tell about one by one.
        listing: Listing;
        /// What the names of those must hold, in any case.
        search: String,
        /// Whether the total is wanted, which takes a look at every allocation.
        with_total: bool,
    } -> RegionLoad, |_| (Read, Permission::READ_NODES);
}

records! {
    /// How a job fares.
    Standing {
        /// The job.
        record: Arc<JobRecord>,
        /// Whether it is up, if it is meant to keep running.
        health: Option<JobHealth>,
        /// Why allocations wait, as the scheduler last found.
        waiting: Explanation,
        /// Its newest deployment.
        deployment: Option<Arc<Deployment>>,
        /// When it next runs, if it is periodic.
        next_launch: Option<Timestamp>,
    }

    /// What some nodes have, and what fills it.
    Load {
        /// What allocations may take.
        allocatable: Capacity,
        /// What they do take.
        used: Capacity,
        /// How many they are.
        allocs: u64,
        /// The jobs that take the most, of those that the caller may read, largest first.
        jobs: Vec<(JobKey, Capacity)>,
    }

    /// What fills a region's nodes.
    RegionLoad {
        /// How many nodes there are.
        nodes: u64,
        /// How many of them are ready.
        ready: u64,
        /// Those that are ready, together.
        total: Load,
        /// The nodes that were asked for.
        listed: Vec<(Arc<Node>, Load)>,
    }
}
