//! Going through the queue, and placing what fits.

use std::sync::Arc;

use smol_str::SmolStr;

use super::load::Load;
use super::policy::WorkRules;
use super::queue::Turn;
use super::work::Copies;
use super::{Candidate, Engine, Placement, PlacementId, Round};
use crate::core::{Collocated, Freed, GroupCounts, Quota, Rankings, Rules, Run, Slot, victims};

/// Up to so many freed nodes, asking each is cheaper than looking up a shared ranking.
const FEW_NODES: usize = 8;

impl<N, W> Engine<N, W> {
    /// The rules that count the copies of the work, and where those are.
    pub(super) fn quotas(&self, copies: &Copies<W>) -> (Vec<(SmolStr, Quota)>, GroupCounts) {
        let quotas =
            self.policy.quotas(&copies.work, copies.running.len() + copies.waiting() as usize);
        let mut counts = GroupCounts::default();
        if !quotas.is_empty() {
            let running = copies.running.iter().filter_map(|id| self.placements.get(id));
            for slot in running.filter_map(|placement| self.nodes.slot(&placement.node_name)) {
                counts.count(slot, 0, 1);
            }
        }
        (quotas, counts)
    }

    fn learn(&mut self) {
        let shapes = |load: &Load<W>, sample, shapes: &mut _| {
            load.add_shapes(sample, &self.policy.pooled, shapes);
        };
        if let Some(mix) = self.learner.follow(&self.nodes, shapes).filter(|it| *it != *self.mix) {
            self.mix = Arc::new(mix);
            self.rankings.forget_scores();
        }
    }
}

impl<N, W> Round<'_, N, W> {
    pub(super) fn fill(&mut self) {
        self.engine.queue.advance(self.now);
        // An eviction or a placement can make a place for work that has had its turn.
        while self.allowance > 0 && self.pass() {}
    }

    /// Gives a turn to all that is ready or may use freed room. Returns whether there was any.
    fn pass(&mut self) -> bool {
        let queue = &mut self.engine.queue;
        let freed = queue.blocked.take_freed();
        let woken = freed.iter().flat_map(|_| queue.blocked.waiting.keys().copied());
        let mut woken = Vec::from_iter(woken).into_iter().peekable();
        let has_work = freed.is_some() || !queue.ready.is_empty();
        while let Some(turn) =
            self.engine.queue.ready.first().into_iter().chain(woken.peek()).min().copied()
        {
            if self.allowance == 0 {
                self.engine.queue.blocked.wake_all();
                break;
            }
            woken.next_if_eq(&turn);
            let may_fit = match &freed {
                Some(Freed::On(slots)) if !self.engine.queue.ready.contains(&turn) => {
                    self.may_fit(turn, slots)
                }
                _ => true,
            };
            if may_fit {
                self.place(turn);
            }
        }
        has_work
    }

    /// Whether blocked work could use one of these nodes, after those before it have had their turn.
    fn may_fit(&self, (_, serial): Turn, slots: &[Slot]) -> bool {
        let Engine { policy, nodes, work, mix, .. } = &*self.engine;
        let Some(copies) = work.get(&serial) else { return true };
        let rules = WorkRules { policy, work: &copies.work, settled: self.settled, mix };
        let mut sites = slots.iter().filter_map(|&slot| nodes.site(slot, Collocated::default()));
        (slots.len() > FEW_NODES && policy.may_evict.is_none() && policy.is_keyed())
            || sites.any(|site| {
                rules.suits(site.node)
                    && (rules.fits(&site).is_ok() || victims(&rules, &site).is_some())
            })
    }

    /// Places as many copies of one piece of work as fit, and leaves it blocked if any are left.
    fn place(&mut self, turn @ (_, serial): Turn) {
        let engine = &mut *self.engine;
        engine.learn();
        let Some(copies) = engine.work.get(&serial) else {
            engine.queue.ready.remove(&turn);
            engine.queue.blocked.waiting.remove(&turn);
            return;
        };
        let work = Arc::clone(&copies.work);
        // A round at a later time has made it ready, and was dropped or had a wrong clock.
        if work.request.not_before > Some(self.now) {
            return engine.queue.push(&work);
        }
        let _span = tracing::trace_span!("place", work = work.name()).entered();
        let policy = Arc::clone(&engine.policy);
        let mix = Arc::clone(&engine.mix);
        let rules = WorkRules { policy: &policy, work: &work, settled: self.settled, mix: &mix };
        let mut waiting = copies.waiting();
        let (quotas, mut counts) = engine.quotas(copies);
        // What a rule without a key has said of other work, or in another round, proves nothing.
        let is_keyed = policy.is_keyed();
        let mut rankings =
            if is_keyed { std::mem::take(&mut engine.rankings) } else { Rankings::default() };
        let mut run = Run::begin(&mut rankings, &engine.nodes, &rules, quotas, (&mut counts, 0));
        while waiting > 0 && self.allowance > 0 && self.engine.quota_specs.admits(&work) {
            run.judge();
            let best = run.best().map(|best| best[0].slot());
            let Some(slot) = best.or_else(|| self.evict(&mut run)) else { break };
            self.put(serial, slot);
            run.count(&self.engine.nodes, slot, 1);
            waiting -= 1;
        }
        let engine = &mut *self.engine;
        run.end(&engine.nodes);
        if is_keyed {
            engine.rankings = rankings;
        }
        engine.queue.remove(&work);
        match (waiting, self.allowance) {
            (0, _) => {}
            (_, 0) => engine.queue.push(&work),
            _ => drop(engine.queue.blocked.waiting.insert(turn, ())),
        }
    }

    /// Makes room for one copy, if that is allowed and helps, and returns its node.
    fn evict(&mut self, run: &mut Run<'_, WorkRules<'_, N, W>>) -> Option<Slot> {
        let engine = &mut *self.engine;
        engine.policy.may_evict.as_ref()?;
        let (slot, victims) = run.cheapest_eviction(&engine.nodes, None)?;
        for id in victims {
            let evicted = engine.take_off(id)?;
            engine.requeue(&evicted);
            engine.queue.push(&evicted.work);
            self.evictions.push(evicted);
        }
        Some(slot)
    }

    fn put(&mut self, serial: u64, slot: Slot) -> Option<()> {
        let engine = &mut *self.engine;
        let node = engine.nodes.node(slot)?;
        let copies = engine.work.get_mut(&serial)?;
        let room = Candidate::new(node, engine.nodes.load(slot), &copies.work, &engine.mix);
        let devices = room.space.choose_devices();
        engine.last_placement += 1;
        let placement = Placement {
            id: PlacementId(engine.last_placement),
            index: copies.take_index()?,
            work: Arc::clone(&copies.work),
            node_name: node.name.clone(),
            node: Arc::clone(&node.value),
            devices,
            time: self.now,
        };
        engine.put_on(placement.clone());
        // A filter may want the work beside another.
        if engine.policy.has_usage_filters() {
            engine.queue.blocked.note_room(slot);
        }
        self.placements.push(placement);
        self.allowance -= 1;
        Some(())
    }
}
