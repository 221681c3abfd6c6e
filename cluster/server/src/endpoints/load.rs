//! The resource allocation of nodes.

use std::collections::HashMap;
use std::sync::Arc;

use drover_model::acl::Capability;
use drover_model::{Capacity, Index, Job, JobKey, Node, NodeId, NodeStatus};
use drover_rpc::CallError;
use drover_rpc::calls::{GetLoad, Load, RegionLoad};
use drover_state::{State, Topic};

use super::listing::{Visible, holds, page};
use crate::pipeline::{Caller, Endpoints};
use crate::supply;

/// More jobs than this could not be told apart in a chart.
const NAMED_JOBS: usize = 8;
/// The models of device, and the custom resources, that the region's total names.
const NAMED_SUPPLIES: usize = 32;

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
        region.total = load(state, &Vec::from_iter(ready()), &visible);
        region.total.devices.truncate(NAMED_SUPPLIES);
        region.total.custom_resources.truncate(NAMED_SUPPLIES);
    }
    let nodes = state.nodes(NodeId::starting_with(&listing.prefix).map_err(CallError::invalid)?);
    for node in page(&listing, nodes.filter(|node| holds(&node.name, &search)))? {
        let load = load(state, &[&node], &visible);
        region.listed.push((node, load));
    }
    Ok(region)
}

fn load(state: &State, nodes: &[&Arc<Node>], visible: &Visible) -> Load {
    let usage = supply::of_nodes(state, nodes.iter().map(|node| node.as_ref()));
    let mut load =
        Load { devices: usage.devices, custom_resources: usage.node_resources, ..Load::default() };
    let allocs = nodes.iter().flat_map(|node| state.node_allocs(node.id));
    let mut by_job = HashMap::<Index, (&Job, Capacity)>::new();
    for alloc in allocs.filter(|alloc| alloc.holds_resources()) {
        by_job.entry(alloc.spec.create_index).or_insert((alloc.job(), Capacity::ZERO)).1 +=
            alloc.demand();
        load.allocs += 1;
    }
    load.allocatable = nodes.iter().map(|node| node.allocatable()).sum();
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
