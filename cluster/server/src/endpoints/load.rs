//! The resource allocation of nodes.

use std::collections::HashMap;
use std::sync::Arc;

use drover_model::acl::Capability;
use drover_model::{Allocation, Capacity, Index, Job, JobKey, NodeId, NodeStatus};
use drover_rpc::CallError;
use drover_rpc::calls::{GetLoad, Load, RegionLoad};
use drover_state::{State, Topic};

use super::listing::{Visible, holds, page};
use crate::pipeline::{Caller, Endpoints};

/// More jobs than this could not be told apart in a chart.
const NAMED_JOBS: usize = 8;

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.watch(|_| Topic::Allocs, of_region);
}

fn of_region(
    state: &State,
    GetLoad { listing, search, with_total, .. }: GetLoad,
    caller: &Caller,
) -> Result<RegionLoad, CallError> {
    let visible = Visible::to(state, None, caller, Capability::ReadJob);
    let ready = || state.nodes(..).filter(|node| node.status == NodeStatus::Ready);
    let mut region = RegionLoad {
        nodes: state.nodes(..).count() as u64,
        ready: ready().count() as u64,
        ..RegionLoad::default()
    };
    if with_total {
        let allocs = ready().flat_map(|node| state.node_allocs(node.id));
        region.total = load(ready().map(|node| node.allocatable()).sum(), allocs, &visible);
    }
    let nodes = state.nodes(NodeId::starting_with(&listing.prefix).map_err(CallError::invalid)?);
    for node in page(&listing, nodes.filter(|node| holds(&node.name, &search)))? {
        let load = load(node.allocatable(), state.node_allocs(node.id), &visible);
        region.listed.push((node, load));
    }
    Ok(region)
}

fn load<'a>(
    allocatable: Capacity,
    allocs: impl Iterator<Item = &'a Arc<Allocation>>,
    visible: &Visible,
) -> Load {
    let mut load = Load::default();
    let mut by_job = HashMap::<Index, (&Job, Capacity)>::new();
    for alloc in allocs.filter(|alloc| alloc.holds_resources()) {
        by_job.entry(alloc.spec.create_index).or_insert((alloc.job(), Capacity::ZERO)).1 +=
            alloc.demand();
        load.allocs += 1;
    }
    load.allocatable = allocatable;
    load.used = by_job.values().map(|(_, taken)| *taken).sum();
    let named = by_job.into_values().filter(|(job, _)| visible.has(&job.namespace));
    let mut jobs: Vec<(JobKey, Capacity)> = named.map(|(job, taken)| (job.key(), taken)).collect();
    jobs.sort_by(|this, that| {
        that.1.memory_mb.cmp(&this.1.memory_mb).then_with(|| this.0.cmp(&that.0))
    });
    jobs.truncate(NAMED_JOBS);
    load.jobs = jobs;
    load
}
