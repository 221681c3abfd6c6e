//! No claim is held twice, and each node's ledger equals a recount.

use std::collections::BTreeMap;

use drover_model::{DeviceId, Instance, Ledger, Node, NodeId, Resource, Share};

use super::indexes::agrees;
use super::{Checked, Inconsistency};
use crate::State;

/// Amounts and counts are not held against what a node or a pool has, since that may have shrunk.
pub(super) fn check(state: &State) -> Checked {
    const INDEX: &str = "claims by node";
    // How a node maps ports may have changed too, so only ports on one address collide here.
    let any_node = Node::default();
    for (&node, load) in &state.by_node {
        let mut counted = Ledger::default();
        for alloc in state.node_allocs(node).filter(|alloc| alloc.holds_resources()) {
            for claim in alloc.claims() {
                let instance = match claim.resource {
                    Resource::Amounts(_) | Resource::Counted(..) => continue,
                    Resource::Instance(Instance::Device(..)) => continue,
                    Resource::Instance(instance) => instance,
                };
                if let Some(first) = counted.holder(&any_node, &instance) {
                    let holders = [first, alloc.id];
                    return Err(Inconsistency::HeldTwice {
                        node,
                        instance: instance.into(),
                        holders,
                    });
                }
                agrees(load.claims.holder(&any_node, &instance) == Some(alloc.id), INDEX, node)?;
            }
            counted.take(alloc);
        }
        check_shares(node, &counted)?;
        let totals = |ledger: &Ledger| (ledger.used(), ledger.count_ports_and_cores());
        agrees(totals(&counted) == totals(&load.claims), INDEX, node)?;
        let is_alike = sorted(counted.devices()) == sorted(load.claims.devices());
        agrees(is_alike, "devices by node", node)?;
        agrees(sorted(counted.counts()) == sorted(load.claims.counts()), "counts by node", node)?;
    }
    Ok(())
}

fn check_shares(node: NodeId, ledger: &Ledger) -> Checked {
    let mut sums: BTreeMap<&DeviceId, Share> = BTreeMap::new();
    for (id, share, _) in ledger.devices() {
        let sum = sums.entry(id).or_default();
        *sum = *sum + share;
    }
    let over = sums.into_iter().find(|&(_, sum)| sum > Share::WHOLE);
    over.map_or(Ok(()), |(id, sum)| {
        Err(Inconsistency::Overbooked { node, device: Instance::Device(id.clone(), sum), sum })
    })
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items
}
