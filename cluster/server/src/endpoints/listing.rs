//! Cutting a list to the part that was asked for.

use std::sync::Arc;

use drover_model::{Allocation, Namespace};
use drover_rpc::CallError;
use drover_rpc::calls::{Allocs, Listed, Listing, Position};
use drover_state::State;

pub(super) fn is_within(listing: &Listing, namespace: &Namespace) -> bool {
    listing.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
}

/// The records from the listing's position on, in order, up to its limit.
pub(super) fn page<'a, T: Listed + 'a>(
    listing: &Listing,
    records: impl Iterator<Item = &'a Arc<T>>,
) -> Result<Vec<Arc<T>>, CallError> {
    let mut placed: Vec<(Position, &Arc<T>)> =
        records.map(|record| (record.position(listing), record)).collect();
    let order = |this: &Position, that: &Position| {
        if listing.reverse { that.cmp(this) } else { this.cmp(that) }
    };
    if let Some((sample, _)) = placed.first().filter(|_| !listing.from.is_empty()) {
        let from = sample.sibling(&listing.from)?;
        placed.retain(|(position, _)| order(position, &from).is_ge());
    }
    if let Some(limit) = listing.limit.filter(|&limit| limit < placed.len()) {
        placed.select_nth_unstable_by(limit, |this, that| order(&this.0, &that.0));
        placed.truncate(limit);
    }
    placed.sort_unstable_by(|this, that| order(&this.0, &that.0));
    Ok(placed.into_iter().map(|(_, record)| Arc::clone(record)).collect())
}

pub(super) fn with_nodes(
    state: &State,
    allocs: impl IntoIterator<Item = Arc<Allocation>>,
) -> Allocs {
    let mut reply = Allocs::default();
    reply.set = allocs.into_iter().collect();
    for node in reply.set.0.iter().filter_map(|alloc| state.node(alloc.node_id)) {
        reply.node_names.entry(node.id).or_insert_with(|| node.name.clone());
    }
    reply
}
