//! Going over all nodes to say why none would do.

use drover_model::{NearMiss, Node, NodeStatus, PlacementFailure, Shortfall};

use crate::index::{NodeIndex, Slot};
use crate::policy::{Company, Policy, Verdict};
use crate::rules::is_in_pool;
use crate::{Ask, Rejection};

/// How many of the values that nodes have are named for one rule.
const NAMED_VALUES: usize = 5;
/// How many of the nodes that nearly fit are named.
const NAMED_NODES: usize = 3;

/// `look` gives a node's company and what set rules hold against it, or `None` to pass it over.
pub(super) fn survey(
    index: &NodeIndex,
    policy: &Policy,
    ask: &Ask<'_>,
    look: impl Fn(Slot) -> Option<(Company, Option<Rejection>)>,
) -> PlacementFailure {
    let mut failure = PlacementFailure::default();
    let mut nearest: Vec<(f64, NearMiss)> = Vec::new();
    for datacenter in ask.job().datacenters.iter().filter(|name| !name.contains('*')) {
        failure.nodes_available.insert(datacenter.clone(), 0);
    }
    for (slot, node) in index.nodes() {
        let Some((company, by_set_rule)) = look(slot) else { continue };
        let (Some(bare), Some(candidate)) =
            (index.bare_candidate(slot, ask), index.candidate(slot, ask, company))
        else {
            continue;
        };
        failure.nodes_in_pool += u32::from(node.is_schedulable() && is_in_pool(ask.job(), node));
        let verdict = takes_work(node)
            .and_then(|()| policy.suits(&bare))
            .and_then(|()| by_set_rule.map_or(Ok(()), Err));
        let rejection = verdict.and_then(|()| policy.fits(&candidate)).err();
        if rejection.as_ref().is_none_or(|no| no.verdict != Verdict::Outside) {
            failure.nodes_evaluated += 1;
            *failure.nodes_available.entry(node.datacenter.clone()).or_default() += 1;
        }
        let Some(rejection) = rejection else { continue };
        count(&mut failure, node, &rejection);
        if rejection.verdict == Verdict::Exhausted {
            let mut miss = NearMiss::default();
            (miss.node_id, miss.node_name, miss.shortfalls) =
                (node.id, node.name.clone(), policy.shortfalls(&candidate));
            if !miss.shortfalls.is_empty() {
                nearest.push((miss.shortfalls.iter().map(Shortfall::distance).sum(), miss));
                nearest.sort_by(|(a, this), (b, that)| {
                    a.total_cmp(b).then(this.node_id.cmp(&that.node_id))
                });
                nearest.truncate(NAMED_NODES);
            }
        }
    }
    failure.nearest = nearest.into_iter().map(|(_, miss)| miss).collect();
    failure
}

fn takes_work(node: &Node) -> Result<(), Rejection> {
    match node.status {
        _ if node.is_schedulable() => Ok(()),
        NodeStatus::Ready if node.drain.is_some() => Err(Rejection::outside("draining")),
        NodeStatus::Ready => Err(Rejection::outside("ineligible")),
        status => Err(Rejection::outside(status.as_str())),
    }
}

fn count(
    failure: &mut PlacementFailure,
    node: &Node,
    Rejection { verdict, reason, found }: &Rejection,
) {
    let (by_rule, by_class) = match verdict {
        Verdict::Outside => (&mut failure.outside, None),
        Verdict::Unsuitable | Verdict::Unavailable => {
            (&mut failure.filtered, Some(&mut failure.class_filtered))
        }
        Verdict::Exhausted => (&mut failure.exhausted, Some(&mut failure.class_exhausted)),
    };
    *by_rule.entry(reason.to_string()).or_default() += 1;
    if let Some(by_class) = by_class.filter(|_| !node.class.is_empty()) {
        *by_class.entry(node.class.clone()).or_default() += 1;
    }
    if let Some(value) = found {
        let values = failure.found.entry(reason.to_string()).or_default();
        values.insert(value.to_string());
        if values.len() > NAMED_VALUES {
            values.pop_last();
        }
    }
}
