//! No claim is held twice, and each node's ledger equals a recount.

use drover_model::{Ledger, Node, Resource};

use super::indexes::agrees;
use super::{Checked, Inconsistency};
use crate::State;

/// Amounts are not held against a node's capacity, since a node may come back smaller.
pub(super) fn check(state: &State) -> Checked {
    const INDEX: &str = "claims by node";
    // How a node maps ports may have changed too, so only ports on one address collide here.
    let any_node = Node::default();
    for (&node, load) in &state.by_node {
        let mut counted = Ledger::default();
        for alloc in state.node_allocs(node).filter(|alloc| alloc.holds_resources()) {
            for claim in alloc.claims() {
                let Resource::Instance(instance) = claim.resource else { continue };
                if let Some(first) = counted.holder(&any_node, &instance) {
                    let holders = [first, alloc.id];
                    return Err(Inconsistency::HeldTwice { node, instance, holders });
                }
                agrees(load.claims.holder(&any_node, &instance) == Some(alloc.id), INDEX, node)?;
            }
            counted.take(alloc);
        }
        let totals = |ledger: &Ledger| (ledger.used(), ledger.count_ports_and_cores());
        agrees(totals(&counted) == totals(&load.claims), INDEX, node)?;
    }
    Ok(())
}
