//! Adds up devices and custom resources, and how much of them is allocated.

use std::collections::{BTreeMap, HashMap};

use drover_model::{DeviceId, Node, NodePool, NodeStatus, Share};
use drover_rpc::calls::{PoolUsage, Supply};
use drover_state::State;

/// Sums by name. They are whole numbers, with devices in millionths, so that they are exact.
#[derive(Default)]
struct Sums(BTreeMap<String, (u64, u64)>);

impl Sums {
    fn add(&mut self, name: String, total: u64, used: u64) {
        let sum = self.0.entry(name).or_default();
        *sum = (sum.0 + total, sum.1 + used);
    }

    fn into_supplies(self, unit: u32) -> Vec<Supply> {
        let scaled = |amount: u64| amount as f64 / f64::from(unit);
        let supply =
            |(name, (total, used))| Supply { name, total: scaled(total), used: scaled(used) };
        self.0.into_iter().map(supply).collect()
    }
}

/// What some nodes have, and what is allocated on them.
#[derive(Default)]
struct Tally {
    devices: Sums,
    of_nodes: Sums,
}

impl Tally {
    fn add(&mut self, state: &State, node: &Node) {
        if node.devices.is_empty() && node.custom_resources.is_empty() {
            return;
        }
        let mut shares = HashMap::<DeviceId, Share>::new();
        let mut counts = HashMap::<&str, u64>::new();
        for alloc in state.node_allocs(node.id).filter(|alloc| alloc.holds_resources()) {
            for held in &alloc.devices {
                for id in held.device_ids() {
                    let sum = shares.entry(id).or_default();
                    *sum = *sum + held.share;
                }
            }
            for (name, count) in alloc.group().custom_demand() {
                *counts.entry(name).or_default() += count;
            }
        }
        for group in &node.devices {
            let healthy = || group.instances.iter().filter(|device| device.healthy);
            let held = healthy().filter_map(|device| shares.get(&group.id_of(device)));
            let total = healthy().count() as u64 * u64::from(Share::WHOLE.millionths());
            let used = held.map(|share| u64::from(share.millionths())).sum();
            self.devices.add(group.name(), total, used);
        }
        for (name, total) in &node.custom_resources {
            self.of_nodes.add(
                name.clone(),
                (*total).into(),
                counts.get(name.as_str()).copied().unwrap_or(0),
            );
        }
    }

    fn finish(self) -> PoolUsage {
        PoolUsage {
            devices: self.devices.into_supplies(Share::WHOLE.millionths()),
            node_resources: self.of_nodes.into_supplies(1),
            pool_resources: Vec::new(),
        }
    }
}

/// The usage of what `nodes` have themselves.
pub(crate) fn of_nodes<'a>(state: &State, nodes: impl IntoIterator<Item = &'a Node>) -> PoolUsage {
    let mut tally = Tally::default();
    nodes.into_iter().for_each(|node| tally.add(state, node));
    tally.finish()
}

/// The usage of each of `pools`, in one pass over the nodes.
pub(crate) fn of_pools<'a>(
    state: &State,
    pools: impl IntoIterator<Item = &'a NodePool>,
) -> BTreeMap<&'a str, PoolUsage> {
    let mut tallies: BTreeMap<&str, (&NodePool, Tally)> =
        pools.into_iter().map(|pool| (pool.name.as_str(), (pool, Tally::default()))).collect();
    for node in state.nodes(..).filter(|node| node.status == NodeStatus::Ready) {
        let own = Some(node.pool.as_str()).filter(|own| *own != NodePool::ALL);
        for pool in own.into_iter().chain([NodePool::ALL]) {
            if let Some((_, tally)) = tallies.get_mut(pool) {
                tally.add(state, node);
            }
        }
    }
    let usage = |(pool, tally): (&'a NodePool, Tally)| {
        let own = pool.custom_resources.iter().map(|(name, total)| Supply {
            name: name.clone(),
            total: (*total).into(),
            used: state.pool_use(&pool.name, name) as f64,
        });
        (pool.name.as_str(), PoolUsage { pool_resources: own.collect(), ..tally.finish() })
    };
    tallies.into_values().map(usage).collect()
}
