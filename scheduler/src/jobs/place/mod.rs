//! Finding nodes for what the reconciler wants placed.

mod preempt;
mod quota;
mod refusal;
mod run;
mod single;

use std::collections::VecDeque;
use std::sync::Arc;

use drover_model::job::Group;
use drover_model::{Allocation, Job, Plan};
use rand::Rng;

use self::quota::QuotaAccount;
use crate::Ask;
use crate::core::{Collocated, GroupCounts, Load};
use crate::jobs::Rankings;
use crate::jobs::blocked::{Topic, Waiting};
use crate::jobs::context::Context;
use crate::jobs::index::{Holding, InFlight, NodeIndex, Slot};
use crate::jobs::policy::{GroupRules, Policy};
use crate::jobs::reconcile::{Need, Wanted};
use crate::jobs::snapshot::Records;

type Run<'a> = crate::core::Run<'a, GroupRules<'a>>;

pub(crate) struct Placed {
    pub(crate) plan: Plan,
    pub(crate) waiting: Vec<Waiting>,
    /// Whether the slice ended before the work did.
    pub(crate) is_cut_short: bool,
    /// Whether a rule has gone back on a cached answer, so that the plan must be made again.
    pub(crate) is_stale: bool,
}

/// How many allocations were not placed, by what they lack.
struct Unplaced {
    for_nodes: usize,
    for_quota: usize,
}

pub(crate) struct Placer<'a> {
    pub(crate) snapshot: &'a dyn Records,
    pub(crate) index: &'a mut NodeIndex,
    pub(crate) in_flight: &'a mut InFlight,
    pub(crate) policy: &'a Policy,
    pub(crate) context: &'a Context,
    pub(crate) rng: &'a mut dyn Rng,
    pub(crate) is_stale: bool,
    /// Whether failures are only counted, and not explained.
    pub(crate) is_trial: bool,
}

impl Placer<'_> {
    pub(crate) fn carry_out(
        mut self,
        rankings: &mut Rankings,
        wanted: Wanted<'_>,
        slice: usize,
    ) -> Placed {
        let Wanted { spec, allocs, mut plan, mut needs, homeless, .. } = wanted;
        if spec.is_some_and(|spec| spec.job.groups.iter().any(|it| follows_own(&spec.job, it))) {
            needs.sort_by_key(|need| {
                follows_own(&need.spec.job, &need.spec.job.groups[need.position as usize])
            });
        }
        let mut is_cut_short = plan.stops.len() > slice || plan.updates.len() > slice;
        plan.stops.truncate(slice);
        plan.updates.truncate(slice);
        let allocs = if needs.is_empty() { &[] } else { &allocs[..] };
        let nodes = (allocs.len() + needs.len().min(slice)).min(self.index.len());
        let mut group_counts = GroupCounts::with_capacity(nodes);
        for alloc in allocs.iter().filter(|alloc| alloc.holds_resources()) {
            if let Some(slot) = self.index.slot(&alloc.node_id) {
                let group = group_counts.number(&alloc.group().name);
                group_counts.count(slot, group, 1);
            }
        }
        for alloc in plan.stops.iter().filter_map(|stop| self.snapshot.alloc(stop.id)) {
            if let Some((slot, holding)) = self.take_off(alloc) {
                let group = group_counts.number(&alloc.group().name);
                group_counts.count(slot, group, -1);
                self.in_flight.stop(plan.eval.id, slot, holding);
            }
        }
        plan.eval.queued = spec
            .iter()
            .flat_map(|spec| &spec.job.groups)
            .map(|group| (group.name.clone(), 0))
            .collect();
        plan.placements.reserve_exact(needs.len().min(slice));

        let job = needs.first().map(|need| &need.spec.job);
        let mut account =
            job.and_then(|job| QuotaAccount::open(self.snapshot, self.in_flight, job));
        let mut waiting = Vec::new();
        let mut rest = needs.as_slice();
        while let [first, ..] = rest {
            let Some(ask) = Ask::new(first.spec, first.position, first.index, self.context) else {
                break;
            };
            let is_alike = |need: &&Need<'_>| {
                Arc::ptr_eq(need.spec, first.spec)
                    && need.position == first.position
                    && (ask.index().is_none() || need.index == first.index)
            };
            let alike;
            (alike, rest) = rest.split_at(rest.iter().take_while(is_alike).count());
            let placed_before = plan.placements.len();
            if is_cut_short {
                // What has yet to stop may hold the room, so a failure now would mislead.
            } else if let Some(Unplaced { for_nodes, for_quota }) = self.place_alike(
                rankings,
                &ask,
                alike,
                (&mut group_counts, &mut account),
                &mut plan,
                slice,
            ) {
                if for_nodes + for_quota > 0 {
                    let mut topics = Topic::awaited_by(&ask);
                    if let Some(account) = account.as_ref().filter(|_| for_quota > 0) {
                        let sharing = self.snapshot.quota_namespaces(&account.quota.name);
                        let own = ask.job().namespace.clone();
                        topics.extend(sharing.into_iter().chain([own]).map(Topic::Within));
                    }
                    let spared = first.spared.iter().flat_map(|spared| spared.iter().copied());
                    let replaced = alike.iter().filter_map(|need| need.previous).chain(spared);
                    let holding = replaced.filter(|alloc| alloc.holds_resources());
                    waiting.push(Waiting {
                        spec: Arc::clone(first.spec),
                        position: first.position,
                        index: first.index,
                        topics,
                        lacks_node: for_nodes > 0,
                        homes: holding.map(|alloc| alloc.node_id).collect(),
                    });
                }
            } else {
                is_cut_short = true;
            }
            let unplaced = (alike.len() - (plan.placements.len() - placed_before)) as u32;
            // The search for the name begins where the group is in its own version.
            let likely = plan.eval.queued.len().min(first.position as usize);
            let (before, from) = plan.eval.queued.split_at_mut(likely);
            let own = from.iter_mut().chain(before).find(|(name, _)| *name == ask.group().name);
            own.into_iter().for_each(|(_, queued)| *queued += unplaced);
        }
        for ask in
            homeless.into_iter().filter_map(|position| Ask::new(spec?, position, 0, self.context))
        {
            let failure = refusal::survey(self.index, self.policy, &ask, |_| {
                Some((Collocated::default(), None))
            });
            plan.eval.failures.insert(ask.group().name.clone(), failure);
        }
        let slot_of = |alloc: &Allocation| Some((self.index.slot(&alloc.node_id)?, alloc.id));
        self.in_flight.place(
            plan.eval.id,
            plan.placements.iter().filter_map(slot_of).collect::<VecDeque<_>>(),
        );
        if let Some(account) = account {
            account.close(&plan, self.in_flight);
        }
        Placed { plan, waiting, is_cut_short, is_stale: self.is_stale }
    }

    fn take_off(&mut self, alloc: &Allocation) -> Option<(Slot, Holding)> {
        let slot = self.index.slot(&alloc.node_id).filter(|_| alloc.holds_resources())?;
        Some((slot, self.index.load_mut(slot).remove(alloc.id)?))
    }
}

/// Whether the group goes where others of its job are, and so is placed after them.
fn follows_own(job: &Job, group: &Group) -> bool {
    group.job_affinities.iter().any(|rule| rule.target(job) == job.id.as_str())
}
