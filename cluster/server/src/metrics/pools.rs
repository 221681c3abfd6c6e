//! The devices and custom resources of each node pool.

use drover_model::NodePool;
use drover_rpc::calls::PoolUsage;
use drover_rpc::{Metric, Reading};
use drover_state::State;

use crate::supply;

/// Nodes name their own devices and resources, so there could be any number.
const MOST_SERIES: usize = 4096;

pub(super) fn gauges(state: &State) -> Vec<Metric> {
    // A sum over the pools would count `all` twice.
    let pools = state.node_pools().map(AsRef::as_ref);
    let pools = pools.filter(|pool: &&NodePool| pool.name != NodePool::ALL);
    let mut all = Vec::new();
    for (pool, usage) in supply::of_pools(state, pools) {
        let PoolUsage { devices, node_resources, pool_resources } = usage;
        for (kind, label, supplies) in [
            ("devices", "device", devices),
            ("node_resources", "resource", node_resources),
            ("pool_resources", "resource", pool_resources),
        ] {
            for supply in supplies.iter().take((MOST_SERIES - all.len()) / 2) {
                let labels = [("node_pool", pool.to_owned()), (label, supply.name.clone())];
                all.extend([("total", supply.total), ("free", supply.free())].map(
                    |(part, value)| {
                        let name = format!("nomad.nomad.node_pool.{kind}.{part}");
                        Metric::new(name, &labels, Reading::Gauge(value))
                    },
                ));
            }
        }
    }
    all
}
