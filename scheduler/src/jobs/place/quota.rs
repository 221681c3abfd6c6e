//! Keeping a plan within the quota of its job's namespace.

use std::sync::Arc;

use drover_model::{
    AllocId, Allocation, Job, Plan, QuotaExcess, QuotaResources, QuotaSpec, QuotaUsage, Stop,
    StopReason,
};
use rustc_hash::FxHashSet;

use super::{Placer, Run};
use crate::jobs::index::InFlight;
use crate::jobs::reconcile::Need;
use crate::jobs::snapshot::Records;

/// One plan's account with a quota.
pub(super) struct QuotaAccount<'a> {
    snapshot: &'a dyn Records,
    pub(super) quota: &'a QuotaSpec,
    allowed: &'a QuotaResources,
    /// What the state has, and what the other plans in flight add to that.
    used: QuotaUsage,
    freed: QuotaUsage,
    taken: QuotaUsage,
    stopped: FxHashSet<AllocId>,
    /// How many of the plan's stops have been counted.
    counted: usize,
}

impl<'a> QuotaAccount<'a> {
    /// `None` if no quota limits `job`.
    pub(super) fn open(
        snapshot: &'a dyn Records,
        in_flight: &mut InFlight,
        job: &Job,
    ) -> Option<Self> {
        let quota = snapshot.quota_of(&job.namespace)?;
        let allowed = &quota.limit_in(&job.region)?.resources;
        let mut used = snapshot.quota_usage(&quota.name);
        in_flight.charges(&quota.name).for_each(|charge| used += charge);
        let (freed, taken, stopped) = Default::default();
        Some(Self { snapshot, quota, allowed, used, freed, taken, stopped, counted: 0 })
    }

    /// Whether `need`, which counts for `wanted`, is within the quota. If so, it returns the
    /// allocations beyond the group's count that must stop for it.
    pub(super) fn check<'s>(
        &mut self,
        need: &Need<'s>,
        wanted: &QuotaUsage,
        plan: &Plan,
    ) -> Result<Vec<&'s Arc<Allocation>>, Vec<QuotaExcess>> {
        self.count_stops(plan);
        let mut taken = self.taken.clone();
        taken += wanted;
        let mut freed = self.freed.clone();
        let is_held =
            |alloc: &&Arc<Allocation>| alloc.holds_resources() && !self.stopped.contains(&alloc.id);
        if let Some(displaced) = need.previous.filter(|_| need.displaces.is_some()).filter(is_held)
        {
            freed += &QuotaUsage::of_group(displaced.group());
        }
        let mut spared = need.spared.iter().flat_map(|all| all.iter().copied()).filter(is_held);
        let mut given_up = Vec::new();
        loop {
            let excess = self.allowed.exceeded_by(&self.used, &freed, &taken);
            if excess.is_empty() {
                return Ok(given_up);
            }
            let alloc = spared.next().ok_or(excess)?;
            freed += &QuotaUsage::of_group(alloc.group());
            given_up.push(alloc);
        }
    }

    pub(super) fn take(&mut self, usage: &QuotaUsage) {
        self.taken += usage;
    }

    /// Has later plans count what `plan` adds, until it is committed or rolled back.
    pub(super) fn close(mut self, plan: &Plan, in_flight: &mut InFlight) {
        self.count_stops(plan);
        self.taken -= &self.freed;
        in_flight.charge(plan.eval.id, self.quota.name.clone(), self.taken);
    }

    fn count_stops(&mut self, plan: &Plan) {
        let new = plan.stops.iter().skip(self.counted);
        for alloc in new.filter_map(|stop| self.snapshot.alloc(stop.id)) {
            let quota = self.snapshot.quota_of(&alloc.job().namespace);
            if alloc.holds_resources()
                && quota.is_some_and(|quota| quota.name == self.quota.name)
                && self.stopped.insert(alloc.id)
            {
                self.freed += &QuotaUsage::of_group(alloc.group());
            }
        }
        self.counted = plan.stops.len();
    }
}

impl Placer<'_> {
    /// Stops those of `spared` that the plan does not stop yet.
    pub(super) fn give_up(
        &mut self,
        run: &mut Run<'_>,
        spared: &[&Arc<Allocation>],
        plan: &mut Plan,
    ) {
        for alloc in spared {
            if let Some((slot, holding)) = self.take_off(alloc) {
                run.count(self.index, slot, -1);
                self.in_flight.stop(plan.eval.id, slot, holding);
                plan.stops.push(Stop::new(alloc, StopReason::NotNeeded));
            }
        }
    }
}
