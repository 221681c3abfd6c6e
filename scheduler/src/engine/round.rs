//! One round of scheduling, which is committed or else rolled back.

use std::fmt;
use std::time::SystemTime;

use super::{Engine, Placement, PlacementId};

/// What a call of [`Engine::schedule`] has decided. Dropping it undoes all of that.
///
/// It borrows the engine, so nothing can change, and no second round begin, until it is settled.
#[must_use = "a round that is not committed is rolled back"]
pub struct Round<'a, N, W> {
    pub(super) engine: &'a mut Engine<N, W>,
    pub(super) now: SystemTime,
    /// How many more copies it may place.
    pub(super) allowance: usize,
    /// The last placement before this round.
    pub(super) settled: PlacementId,
    pub(super) placements: Vec<Placement<N, W>>,
    pub(super) evictions: Vec<Placement<N, W>>,
    is_committed: bool,
}

impl<N, W> Engine<N, W> {
    /// Places all that waits and fits, in the order of the queue.
    ///
    /// Work that does not fit holds back nothing, and is tried again once there is room for it.
    pub fn schedule(&mut self, now: SystemTime) -> Round<'_, N, W> {
        self.schedule_at_most(usize::MAX, now)
    }

    /// Like [`Self::schedule`], but leaves all beyond so many `copies` to the next round.
    pub fn schedule_at_most(&mut self, copies: usize, now: SystemTime) -> Round<'_, N, W> {
        let _span = tracing::debug_span!("schedule").entered();
        let mut round = Round {
            settled: PlacementId(self.last_placement),
            engine: self,
            now,
            allowance: copies,
            placements: Vec::new(),
            evictions: Vec::new(),
            is_committed: false,
        };
        round.fill();
        round
    }
}

impl<N, W> Round<'_, N, W> {
    /// The copies to start.
    pub fn placements(&self) -> &[Placement<N, W>] {
        &self.placements
    }

    /// The copies to stop first, since placements have taken their room. Do not `finish` them.
    pub fn evictions(&self) -> &[Placement<N, W>] {
        &self.evictions
    }

    /// Keeps what the round has decided, and returns its placements.
    pub fn commit(self) -> Vec<Placement<N, W>> {
        let queue = &self.engine.queue;
        tracing::debug!(
            placed = self.placements.len(),
            evicted = self.evictions.len(),
            "a round is committed"
        );
        metrics::counter!("drover.engine.rounds").increment(1);
        metrics::counter!("drover.engine.placements").increment(self.placements.len() as u64);
        metrics::counter!("drover.engine.evictions").increment(self.evictions.len() as u64);
        metrics::gauge!("drover.engine.blocked").set(queue.blocked.waiting.len() as f64);
        metrics::gauge!("drover.engine.running").set(self.engine.placements.len() as f64);
        self.keep()
    }

    /// Commits it without a word, as for a trial on a copy of the engine.
    pub(super) fn keep(mut self) -> Vec<Placement<N, W>> {
        self.is_committed = true;
        for evicted in &self.evictions {
            // One that was cancelled is not queued again, and may have been the last of its work.
            if self.engine.work.get(&evicted.work.serial).is_some_and(|copies| copies.is_cancelled)
            {
                self.engine.review(evicted.work.serial);
            }
        }
        std::mem::take(&mut self.placements)
    }
}

impl<N, W> Drop for Round<'_, N, W> {
    fn drop(&mut self) {
        if self.is_committed {
            return;
        }
        let Self { engine, placements, evictions, .. } = self;
        for placement in placements.iter().rev() {
            engine.take_off(placement.id);
            engine.requeue(placement);
        }
        evictions.iter().for_each(|evicted| engine.put_on(evicted.clone()));
        placements.iter().chain(&*evictions).for_each(|it| engine.review(it.work.serial));
        // What was passed over for these has its chance again. A rule may also have panicked halfway.
        if !placements.is_empty() || std::thread::panicking() {
            engine.reconsider();
        }
    }
}

impl<N, W> fmt::Debug for Round<'_, N, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = |all: &[Placement<N, W>]| Vec::from_iter(all.iter().map(Placement::to_string));
        f.debug_struct("Round")
            .field("placements", &texts(&self.placements))
            .field("evictions", &texts(&self.evictions))
            .finish()
    }
}
