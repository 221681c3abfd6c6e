//! Whom to evict for more urgent work.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Cursor, Load, NodesOf, RejectionKind, ResidentId, Rules, Run, Site, SiteOf, Slot};

/// What evicting costs on a node: its victims' highest priority and their number. Then come its
/// `tie` and its slot.
type Cost = (u16, usize, u32, Slot);

/// The nodes by what evicting would cost there, kept from one placement of a run to the next.
///
/// Finding a node's victims is slow, so each first stands at the least that it could cost, and is
/// looked at only once that is the lowest.
pub(super) struct Evictions<Id> {
    queue: BTreeMap<Cost, Option<Vec<Id>>>,
    costs: FxHashMap<Slot, Cost>,
    seen: Cursor,
}

impl<Id> Default for Evictions<Id> {
    fn default() -> Self {
        Self { queue: BTreeMap::new(), costs: FxHashMap::default(), seen: Cursor::default() }
    }
}

impl<Id: Copy> Evictions<Id> {
    pub(super) fn cheapest<R: Rules<Load: Load<Id = Id>>>(
        &mut self,
        nodes: &NodesOf<R>,
        run: &Run<'_, R>,
        only: Option<Slot>,
    ) -> Option<(Slot, Vec<Id>)> {
        let rules = run.ranker.rules;
        let is_allowed = |slot: Slot| run.quota_rejection(slot).is_none();
        let exactly = |slot: Slot| {
            let victims = victims(rules, &nodes.site(slot, run.collocated(slot))?)?;
            let most_urgent = victims.iter().map(|&(priority, _)| priority).max().unwrap_or(0);
            let cost = (most_urgent, victims.len(), nodes.tie(slot), slot);
            Some((cost, Some(victims.into_iter().map(|(_, id)| id).collect())))
        };
        if let Some(slot) = only {
            return Some(slot).filter(|&slot| is_allowed(slot)).zip(exactly(slot)?.1);
        }
        let mut seen = self.seen;
        nodes.changes.catch_up(&mut seen, |slot| {
            let load = run.ranker.suitable.contains(slot).then(|| nodes.load(slot));
            let lowest = load.and_then(|load| rules.lowest_evictable(load));
            self.put(slot, lowest.map(|lowest| ((lowest, 1, nodes.tie(slot), slot), None)));
        });
        self.seen = seen;
        loop {
            match self.queue.iter().find(|&(&(.., slot), _)| is_allowed(slot))? {
                (&(.., slot), Some(victims)) => return Some((slot, victims.clone())),
                (&(.., slot), None) => self.put(slot, exactly(slot)),
            }
        }
    }

    fn put(&mut self, slot: Slot, entry: Option<(Cost, Option<Vec<Id>>)>) {
        if let Some(before) = self.costs.remove(&slot) {
            self.queue.remove(&before);
        }
        if let Some((cost, victims)) = entry {
            self.costs.insert(slot, cost);
            self.queue.insert(cost, victims);
        }
    }
}

/// Those who must go for the work to fit on the node, each with its priority.
pub(crate) fn victims<R: Rules>(
    rules: &R,
    site: &SiteOf<'_, R>,
) -> Option<Vec<(u16, ResidentId<R>)>> {
    let fit = |load: &R::Load| rules.fits(&Site { load, ..*site });
    if !fit(site.load).is_err_and(|no| no.verdict == RejectionKind::Exhausted) {
        return None;
    }
    let evictable = Some(rules.evictable(site.load)).filter(|all| !all.is_empty())?;
    // All are taken off, and then as many spared as leave room.
    let mut load = site.load.clone();
    let removed: Vec<_> =
        evictable.into_iter().filter_map(|it| Some((it, load.remove(it.1)?))).collect();
    fit(&load).ok()?;
    let mut victims = Vec::new();
    for ((priority, id), removed) in removed {
        load.put_back(removed);
        if fit(&load).is_err() {
            load.remove(id);
            victims.push((priority, id));
        }
    }
    Some(victims)
}
