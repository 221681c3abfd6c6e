//! The part of the cluster that a job is for: its pool and its datacenters.

use drover_model::{Job, Node, NodePool};

use crate::{Ask, Candidate, Filter, Key, Rejection};

pub(crate) fn is_in_pool(job: &Job, node: &Node) -> bool {
    job.node_pool == NodePool::ALL || job.node_pool == node.pool
}

pub(super) struct Pool;

impl Filter for Pool {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let node = candidate.node();
        if is_in_pool(candidate.ask().job(), node) {
            return Ok(());
        }
        Err(Rejection::outside("in other pools").found(&node.pool))
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add(&ask.job().node_pool);
    }
}

pub(super) struct Datacenters;

impl Filter for Datacenters {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let name = &candidate.node().datacenter;
        if candidate.ask().job().allows_datacenter(name) {
            return Ok(());
        }
        Err(Rejection::outside("in other datacenters").found(name))
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add(&ask.job().datacenters);
    }
}
