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
        let (wanted, name) = (&candidate.ask().job().datacenters, &candidate.node().datacenter);
        if wanted.is_empty() || wanted.iter().any(|pattern| matches(pattern, name)) {
            return Ok(());
        }
        Err(Rejection::outside("in other datacenters").found(name))
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add(&ask.job().datacenters);
    }
}

/// Whether `name` fits `pattern`, in which `*` is any text and nothing else is special.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    let find =
        |name| middle.split('*').try_fold(name, |left: &str, part| Some(left.split_once(part)?.1));
    between.and_then(find).is_some()
}
