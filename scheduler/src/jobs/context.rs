//! What the rules know of the cluster as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use drover_model::job::JobAffinity;
use drover_model::{Job, JobId, JobKey, JobVersion, NodePool, SchedulerConfig};
use rustc_hash::FxHashMap;

use crate::core::packing::{Learner, Mix};
use crate::jobs::policy::Packed;

#[derive(Clone, Debug, Default)]
pub(crate) struct Context {
    pub(crate) config: SchedulerConfig,
    /// The pools that have counted resources, by name.
    pub(crate) pools: BTreeMap<String, Arc<NodePool>>,
    pub(crate) hard_rules: HardRules,
    pub(crate) learner: Learner,
    pub(crate) mix: Mix<Packed>,
}

impl Context {
    /// Takes in the pools as they are. Returns whether any has changed.
    pub(crate) fn follow_pools<'a>(
        &mut self,
        all: impl Iterator<Item = &'a Arc<NodePool>>,
    ) -> bool {
        let counting = all.filter(|pool| !pool.custom_resources.is_empty());
        let pools: BTreeMap<_, _> =
            counting.map(|pool| (pool.name.clone(), pool.clone())).collect();
        std::mem::replace(&mut self.pools, pools) != self.pools
    }
}

/// The versions of jobs that have a hard affinity or anti-affinity, by the job that it names.
///
/// It tells whose placements must look out for such rules. An entry lasts as long as anything holds
/// its version, and one too many only costs time.
#[derive(Clone, Debug, Default)]
pub(crate) struct HardRules {
    by_target: FxHashMap<JobKey, FxHashMap<usize, Weak<JobVersion>>>,
    /// How many more entries may come before those that have lapsed are dropped.
    until_sweep: usize,
}

impl HardRules {
    pub(crate) fn note(&mut self, spec: &Arc<JobVersion>, group: usize) {
        let job = &spec.job;
        let Some(group) = job.groups.get(group) else { return };
        let rules = group.job_affinities.iter().chain(&group.job_anti_affinities);
        for rule in rules.filter(|rule| rule.is_hard()) {
            let target = rule.target_key(job);
            let versions = self.by_target.entry(target).or_default();
            if versions.insert(Arc::as_ptr(spec).addr(), Arc::downgrade(spec)).is_none() {
                self.until_sweep = self.until_sweep.checked_sub(1).unwrap_or_else(|| self.sweep());
            }
        }
    }

    /// Returns how many entries are left.
    fn sweep(&mut self) -> usize {
        self.by_target.retain(|_, versions| {
            versions.retain(|_, version| version.strong_count() > 0);
            !versions.is_empty()
        });
        self.by_target.values().map(FxHashMap::len).sum()
    }

    /// The hard rules that other allocations may have about `job`.
    pub(crate) fn about(&self, job: &Job) -> Mentions {
        let mut mentions = Mentions::default();
        for id in [&job.id, &job.parent_id].into_iter().filter(|_| !self.by_target.is_empty()) {
            let versions = self.by_target.get(&JobKey::new(job.namespace.clone(), id.clone()));
            for other in versions.into_iter().flat_map(FxHashMap::values).filter_map(Weak::upgrade)
            {
                let other = &other.job;
                let is_about = |it: &&JobAffinity| it.is_hard() && it.target(other) == id.as_str();
                for group in &other.groups {
                    mentions.is_needed |= group.job_affinities.iter().any(|it| is_about(&it));
                    for rule in group.job_anti_affinities.iter().filter(is_about) {
                        let jobs = mentions.shunned_by.entry(rule.attribute.clone()).or_default();
                        jobs.insert(other.family_id().clone());
                    }
                }
            }
        }
        mentions
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Mentions {
    /// The jobs with an anti-affinity, by its `attribute`.
    pub(crate) shunned_by: BTreeMap<String, BTreeSet<JobId>>,
    /// Whether any has an affinity.
    pub(crate) is_needed: bool,
}
