//! What the rules know of the cluster as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use drover_model::{Job, JobKey, JobVersion, NodePool, SchedulerConfig};
use rustc_hash::FxHashMap;

use crate::core::packing::{Learner, Mix};
use crate::jobs::policy::Packed;

#[derive(Clone, Debug, Default)]
pub(crate) struct Context {
    pub(crate) config: SchedulerConfig,
    /// The pools that have counted resources, by name.
    pub(crate) pools: BTreeMap<String, Arc<NodePool>>,
    pub(crate) anti_affinities: AntiAffinities,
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

/// The versions of jobs that have a hard anti-affinity, by the job that it names.
///
/// It tells whose placements must look out for such rules. An entry lasts as long as anything holds
/// its version, and one too many only costs time.
#[derive(Clone, Debug, Default)]
pub(crate) struct AntiAffinities {
    by_target: FxHashMap<JobKey, FxHashMap<usize, Weak<JobVersion>>>,
    /// How many more entries may come before those that have lapsed are dropped.
    until_sweep: usize,
}

impl AntiAffinities {
    pub(crate) fn note(&mut self, spec: &Arc<JobVersion>, group: usize) {
        let job = &spec.job;
        let rules = job.groups.get(group).into_iter().flat_map(|group| &group.job_anti_affinities);
        for rule in rules.filter(|rule| rule.is_hard()) {
            let target = JobKey::new(job.namespace.clone(), rule.target(job));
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

    /// The `attribute` of each rule that may be about `job`; an empty one for the node itself.
    pub(crate) fn attributes(&self, job: &Job) -> BTreeSet<String> {
        let mut attributes = BTreeSet::new();
        if self.by_target.is_empty() {
            return attributes;
        }
        for id in [&job.id, &job.parent_id] {
            let versions = self.by_target.get(&JobKey::new(job.namespace.clone(), id.clone()));
            for other in versions.into_iter().flat_map(FxHashMap::values).filter_map(Weak::upgrade)
            {
                let rules = other.job.groups.iter().flat_map(|group| &group.job_anti_affinities);
                for rule in rules.filter(|it| it.is_hard() && it.target(&other.job) == id.as_str())
                {
                    attributes.insert(rule.attribute.clone());
                }
            }
        }
        attributes
    }
}
