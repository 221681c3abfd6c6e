//! The queue of jobs to plan. The evaluations themselves stay in the state.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use drover_model::{EvalId, EvalStatus, Evaluation, JobKey, Period, Timestamp, Trigger};
use drover_state::State;

use super::timers::Timers;

/// A plan may well be refused because things moved on; more often than this, something is amiss.
const PROMPT_RETRIES: u32 = 3;

/// The most urgent first, and then the one that has waited longest.
type Turn = (Reverse<u16>, u64);

#[derive(Default)]
pub(super) struct Queue {
    ready: BTreeMap<Turn, JobKey>,
    /// With the time since which each has waited.
    turns: HashMap<JobKey, (Turn, Timestamp)>,
    arrivals: u64,
    /// The jobs that have a plan in flight, with when they were queued and when they were taken.
    busy: HashMap<JobKey, (Timestamp, Timestamp)>,
    /// The jobs whose blocked evaluation is worth another try.
    woken: HashSet<JobKey>,
    /// How many plans in a row were refused, and when the next may be made.
    refused: HashMap<JobKey, (u32, Timestamp)>,
    pub(super) timers: Timers<JobKey, Timestamp>,
}

impl Queue {
    /// How many jobs wait for their turn, and how many have a plan in flight.
    pub(super) fn depths(&self) -> (usize, usize) {
        (self.ready.len(), self.busy.len())
    }

    pub(super) fn wake(&mut self, state: &State, job: JobKey, now: Timestamp) {
        self.woken.insert(job.clone());
        self.consider(state, &job, now);
    }

    fn due<'a>(
        &'a self,
        state: &'a State,
        job: &'a JobKey,
        now: Timestamp,
    ) -> impl Iterator<Item = &'a Arc<Evaluation>> {
        state.open_evals(job).filter(move |eval| match eval.status {
            EvalStatus::Blocked => self.woken.contains(job),
            _ => eval.wait_until.is_none_or(|time| time <= now),
        })
    }

    /// Queues the job if it has an evaluation that is due, and notes when the next one is.
    pub(super) fn consider(&mut self, state: &State, job: &JobKey, now: Timestamp) {
        if self.busy.contains_key(job) {
            return;
        } else if let Some(&(_, until)) = self.refused.get(job).filter(|(_, until)| *until > now) {
            return self.timers.set(job, Some(until));
        }
        self.timers.set(
            job,
            state
                .open_evals(job)
                .filter_map(|eval| eval.wait_until)
                .filter(|&time| time > now)
                .min(),
        );
        let Some(priority) = self.due(state, job, now).map(|eval| eval.priority).max() else {
            self.woken.remove(job);
            self.refused.remove(job);
            return;
        };
        self.arrivals += 1;
        let first = ((Reverse(priority), self.arrivals), now);
        let (turn, _) = self.turns.entry(job.clone()).or_insert(first);
        self.ready.remove(turn);
        turn.0 = Reverse(priority);
        self.ready.insert(*turn, job.clone());
    }

    /// The next evaluation, and those of its job that planning it settles too.
    pub(super) fn take(
        &mut self,
        state: &State,
        now: Timestamp,
    ) -> Option<(Arc<Evaluation>, Vec<EvalId>)> {
        while let Some((_, job)) = self.ready.pop_first() {
            let queued = self.turns.remove(&job).map_or(now, |(_, since)| since);
            // Someone is likely to be watching the one that a user has caused.
            let is_a_users = |eval: &Evaluation| {
                matches!(
                    eval.trigger,
                    Trigger::JobRegister | Trigger::JobDeregister | Trigger::JobScaling
                )
            };
            let main = self
                .due(state, &job, now)
                .max_by_key(|eval| {
                    (eval.status == EvalStatus::Pending, is_a_users(eval), eval.create_index)
                })
                .cloned();
            let covered = self
                .due(state, &job, now)
                .map(|eval| eval.id)
                .filter(|&id| main.as_ref().is_some_and(|main| main.id != id))
                .collect();
            self.woken.remove(&job);
            if let Some(main) = main {
                self.busy.insert(job, (queued, now));
                return Some((main, covered));
            }
        }
        None
    }

    /// The jobs whose wait was worked out by a date that no longer holds.
    pub(super) fn forget_times(&mut self) -> impl Iterator<Item = JobKey> + use<> {
        self.refused.values_mut().for_each(|(_, until)| *until = Timestamp::default());
        self.timers.take_all()
    }

    /// Returns when the job was queued, and when it was taken.
    pub(super) fn settle(
        &mut self,
        state: &State,
        job: &JobKey,
        now: Timestamp,
    ) -> Option<(Timestamp, Timestamp)> {
        let times = self.busy.remove(job);
        self.refused.remove(job);
        self.consider(state, job, now);
        times
    }

    /// Queues the job again, and returns whether it has been refused so often that it must wait.
    pub(super) fn retry(&mut self, state: &State, job: JobKey, now: Timestamp) -> bool {
        self.busy.remove(&job);
        let (count, until) = self.refused.entry(job.clone()).or_default();
        *count += 1;
        let excess = count.checked_sub(PROMPT_RETRIES);
        *until = excess.map_or(now, |excess| now + Period::from_millis(50 << excess.min(7)));
        self.wake(state, job, now);
        excess.is_some()
    }
}
