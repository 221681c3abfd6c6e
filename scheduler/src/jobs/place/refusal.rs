//! Going over all nodes to say why none would do.

use drover_model::{NearMiss, Node, NodeStatus, PlacementFailure, Shortfall};
use rustc_hash::FxHashSet;

use super::{Placer, Run};
use crate::core::{Collocated, RejectionKind};
use crate::jobs::index::{NodeIndex, Slot};
use crate::jobs::policy::{Keys, Policy};
use crate::jobs::rules::is_in_pool;
use crate::{Ask, Candidate, Rejection};

/// How many of the values that nodes have are named for one rule.
const NAMED_VALUES: usize = 5;
/// How many of the nodes that nearly fit are named.
const NAMED_NODES: usize = 3;

impl Placer<'_> {
    /// Says why nothing was found for `unplaced`, each of which is for one node or for any.
    pub(super) fn explain(&self, run: &mut Run<'_>, unplaced: &[Option<Slot>]) -> PlacementFailure {
        let ask = run.ranker.rules.ask;
        let now = self.index.changes.now();
        let only: FxHashSet<Slot> = unplaced.iter().flatten().copied().collect();
        let is_shared = only.is_empty() && run.is_typical() && self.policy.keys == Keys::Trusted;
        let mut failure = match &run.ranker.ranking.refusal {
            Some((seen, failure)) if is_shared && *seen == now => failure.clone(),
            _ => {
                run.judge();
                let look = |slot: Slot| {
                    let is_served = !only.is_empty()
                        && !only.contains(&slot)
                        && run.ranker.suitable.contains(slot);
                    (!is_served).then(|| (run.collocated(slot), run.quota_rejection(slot)))
                };
                survey(self.index, self.policy, ask, look)
            }
        };
        if is_shared {
            run.ranker.ranking.refusal = Some((now, failure.clone()));
        }
        failure.wanted = if only.is_empty() {
            ask.group().count
        } else {
            run.ranker.suitable.slots().count() as u32
        };
        failure
    }
}

/// `look` gives a node's collocated allocations and set-rule result, or `None` to skip it.
pub(super) fn survey(
    index: &NodeIndex,
    policy: &Policy,
    ask: &Ask<'_>,
    look: impl Fn(Slot) -> Option<(Collocated, Option<Rejection>)>,
) -> PlacementFailure {
    let mut failure = PlacementFailure::default();
    let mut nearest: Vec<(f64, NearMiss)> = Vec::new();
    for datacenter in ask.job().datacenters.iter().filter(|name| !name.contains('*')) {
        failure.nodes_available.insert(datacenter.clone(), 0);
    }
    for (slot, offer) in index.iter() {
        let Some((collocated, by_set_rule)) = look(slot) else { continue };
        let Some(site) = index.site(slot, collocated) else { continue };
        let candidate = Candidate::at(ask, &site);
        let node = candidate.node();
        failure.nodes_in_pool += u32::from(node.is_schedulable() && is_in_pool(ask.job(), node));
        let verdict = takes_work(node)
            .and_then(|()| policy.suits(ask, offer))
            .and_then(|()| by_set_rule.map_or(Ok(()), Err));
        let rejection = verdict.and_then(|()| policy.fits(&candidate)).err();
        if rejection.as_ref().is_none_or(|no| no.verdict != RejectionKind::Outside) {
            failure.nodes_evaluated += 1;
            *failure.nodes_available.entry(node.datacenter.clone()).or_default() += 1;
        }
        let Some(rejection) = rejection else { continue };
        count(&mut failure, node, &rejection);
        if rejection.verdict == RejectionKind::Exhausted {
            let miss = NearMiss {
                node_id: node.id,
                node_name: node.name.clone(),
                shortfalls: policy.shortfalls(&candidate),
            };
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
        RejectionKind::Outside => (&mut failure.outside, None),
        RejectionKind::Unsuitable | RejectionKind::Unavailable => {
            (&mut failure.filtered, Some(&mut failure.class_filtered))
        }
        RejectionKind::Exhausted => (&mut failure.exhausted, Some(&mut failure.class_exhausted)),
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
