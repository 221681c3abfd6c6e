//! What a group could ask for instead, so that all of it is placed.
//!
//! Only what a trial has placed is advised. The trial is the plan for the job as it would be.

mod setting;

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::job::Group;
use drover_model::{
    Evaluation, GroupChanges, Index, Job, JobVersion, PlacementFailure, Plan, Shortfall,
};

use self::setting::Setting;
use crate::jobs::draft::Drafter;
use crate::jobs::place::Placed;

/// How much work the trials for one job may take, counted in nodes and allocations.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// For a plan that others wait behind. It allows one trial on any number of nodes.
    InPassing = 2_000,
    /// For someone who has asked.
    OnRequest = 2_000_000,
}

/// The search for one job's advice.
struct Search<'d, 'a> {
    drafter: &'d mut Drafter<'a>,
    /// The job with the advice so far.
    advised: JobVersion,
    /// The groups that have advice, and the one that is looked at, which comes last.
    groups: Vec<usize>,
    settings: Vec<Setting>,
    trials_left: u64,
}

impl Effort {
    /// How many trials it allows for the job on so many nodes.
    fn trials(self, job: &Job, nodes: usize) -> u64 {
        let size = job.count() + 10 * job.groups.len() as u64;
        if size > self as u64 { 0 } else { (self as u64 / (size + nodes as u64)).max(1) }
    }
}

impl Drafter<'_> {
    /// Like [`Self::draft`], with the advice that can be had in passing.
    pub(crate) fn draft_with_advice(
        &mut self,
        spec: Option<&Arc<JobVersion>>,
        eval: &Evaluation,
        slice: usize,
    ) -> (Placed, BTreeMap<String, GroupChanges>) {
        let (mut placed, groups) = self.draft(spec, eval, slice);
        let Plan { eval: outcome, placements, stops, .. } = &mut placed.plan;
        let Some(spec) = spec.filter(|_| !outcome.failures.is_empty()) else {
            return (placed, groups);
        };
        if placements.is_empty() && stops.is_empty() {
            self.advise(spec, &mut outcome.failures, Effort::InPassing);
            return (placed, groups);
        } else if Effort::InPassing.trials(&spec.job, self.index.len()) < 2 {
            return (placed, groups);
        }
        // The trials would find the plan's own allocations in their way.
        self.roll_back(eval.id);
        self.advise(spec, &mut outcome.failures, Effort::InPassing);
        let (mut again, groups) = self.draft(Some(spec), eval, slice);
        for (group, failure) in &mut again.plan.eval.failures {
            failure.advice = outcome.failures.remove(group).and_then(|first| first.advice);
        }
        (again, groups)
    }

    /// Adds advice to the `failures` of a plan for `spec` that holds no room. All of it holds together.
    pub(crate) fn advise(
        &mut self,
        spec: &JobVersion,
        failures: &mut BTreeMap<String, PlacementFailure>,
        effort: Effort,
    ) {
        let trials_left = effort.trials(&spec.job, self.index.len());
        if failures.is_empty() || trials_left == 0 {
            return;
        }
        let before = self.index.changes.now();
        let advised =
            JobVersion { version: spec.version + 1, index: Index(u64::MAX), ..spec.clone() };
        let (groups, settings) = Default::default();
        let mut search = Search { drafter: self, advised, groups, settings, trials_left };
        for (position, group) in spec.job.groups.iter().enumerate() {
            if let Some(failure) = failures.get_mut(&group.name) {
                failure.advice = search.advise(position, group, failure);
            }
        }
        self.rankings.keep_refusals(before, self.index.changes.now());
    }
}

impl Search<'_, '_> {
    fn advise(&mut self, position: usize, group: &Group, why: &PlacementFailure) -> Option<String> {
        let has_pooled = !group.custom_demand().is_empty();
        if why.exhausted.is_empty() && why.quota.is_empty() && !has_pooled {
            return None;
        }
        self.settings = Setting::all_of(group);
        self.groups.push(position);
        let shortfalls = why.nearest.first().map_or(&[][..], |miss| &miss.shortfalls);
        let nearest = self.fit_nearest(group, shortfalls);
        // Copies that run would shrink too, and so leave more than the nearest node has free.
        let best = (nearest.is_none() || group.count > 1).then(|| self.search(group)).flatten();
        let Some(values) = best.or(nearest) else {
            self.groups.pop();
            return None;
        };
        self.advised.job.groups[position] = self.lowered(group, &values);
        let changed = self.settings.iter().zip(values).filter(|(it, value)| *value < it.get(group));
        let texts = Vec::from_iter(changed.map(|(it, value)| it.describe(group, value)));
        (!texts.is_empty()).then(|| texts.join(" and "))
    }

    /// The values with which one allocation fits on the nearest node, if they do for all.
    fn fit_nearest(&mut self, group: &Group, shortfalls: &[Shortfall]) -> Option<Vec<u64>> {
        let value = |setting: &Setting| {
            let excess = shortfalls.iter().filter_map(|it| setting.excess(group, it)).max();
            let value = setting.get(group).checked_sub(excess.unwrap_or(0));
            value.filter(|&value| value >= setting.least(group))
        };
        let values: Vec<u64> = self.settings.iter().map(value).collect::<Option<_>>()?;
        (!shortfalls.is_empty() && self.fits(group, &values)?).then_some(values)
    }

    /// Values that fit, and of which none could be higher. `None` also if the trials run out.
    fn search(&mut self, group: &Group) -> Option<Vec<u64>> {
        let asked = Vec::from_iter(self.settings.iter().map(|it| it.get(group)));
        let mut values = Vec::from_iter(self.settings.iter().map(|it| it.least(group)));
        self.fits(group, &values)?.then_some(())?;
        for (at, &own) in asked.iter().enumerate() {
            let least = std::mem::replace(&mut values[at], own);
            if !self.fits(group, &values)? {
                values[at] = least;
            }
        }
        let lowered = Vec::from_iter((0..asked.len()).filter(|&at| values[at] < asked[at]));
        // They rise together first, or one would get all the room.
        if lowered.len() > 1 {
            const STEPS: u64 = 64;
            let least = values.clone();
            let between = |step: u64| {
                let value = |(low, high): (&u64, &u64)| low + (high - low) * step / STEPS;
                Vec::from_iter(least.iter().zip(&asked).map(value))
            };
            let step = self.highest(group, 0, STEPS, between)?;
            values = between(step);
        }
        for at in lowered {
            let with = |value: u64| [&values[..at], &[value], &values[at + 1..]].concat();
            values[at] = self.highest(group, values[at], asked[at], with)?;
        }
        Some(values)
    }

    /// The highest number for which the values fit. They do for `low`, and not for `high`.
    fn highest(
        &mut self,
        group: &Group,
        mut low: u64,
        mut high: u64,
        values: impl Fn(u64) -> Vec<u64>,
    ) -> Option<u64> {
        while high - low > 1 {
            let middle = low.midpoint(high);
            *if self.fits(group, &values(middle))? { &mut low } else { &mut high } = middle;
        }
        Some(low)
    }

    fn lowered(&self, group: &Group, values: &[u64]) -> Group {
        let mut lowered = group.clone();
        for (setting, &value) in self.settings.iter().zip(values) {
            if value < setting.get(group) {
                setting.set(&mut lowered, value);
            }
        }
        lowered
    }

    /// Whether all of the group is placed with these values; `None` if no trial is left.
    fn fits(&mut self, group: &Group, values: &[u64]) -> Option<bool> {
        self.trials_left = self.trials_left.checked_sub(1)?;
        let mut spec = self.advised.clone();
        spec.job.groups[*self.groups.last()?] = self.lowered(group, values);
        let has_canaries = |group: &Group| group.rollout().is_some_and(|it| it.canary > 0);
        if spec.job.groups.iter().any(has_canaries) && !self.is_placed(spec.clone()) {
            return Some(false);
        }
        // All steps of a rolling update in one plan.
        spec.job.groups.iter_mut().for_each(|group| group.update = None);
        Some(self.is_placed(spec))
    }

    fn is_placed(&mut self, spec: JobVersion) -> bool {
        let spec = Arc::new(spec);
        let (eval, unplaced) = self.drafter.trial(&spec);
        self.drafter.roll_back(eval);
        self.groups.iter().all(|&at| !unplaced.contains_key(&spec.job.groups[at].name))
    }
}
