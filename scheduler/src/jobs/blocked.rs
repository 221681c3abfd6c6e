//! Blocked jobs, and whether a change has made a place for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::job::{Group, JobAffinity};
use drover_model::{Allocation, Delta, Job, JobKey, JobVersion, Namespace, NodeId};
use rustc_hash::FxHashSet;

use crate::core::{Collocated, Freed};
use crate::jobs::context::Context;
use crate::jobs::index::{NodeIndex, Slot};
use crate::jobs::policy::Policy;
use crate::{Ask, Candidate};

/// One allocation that found no place.
pub(crate) struct Waiting {
    pub(crate) spec: Arc<JobVersion>,
    pub(crate) position: u32,
    pub(crate) index: u32,
    pub(crate) topics: Vec<Topic>,
    /// Whether room on a node would help. It does not where only a quota is in the way.
    pub(crate) lacks_node: bool,
    /// The nodes of the allocations that this group's placements would replace, and so free.
    pub(crate) homes: FxHashSet<NodeId>,
}

/// Allocations whose coming or going on one node can make a place on another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    /// Those of this job or its children.
    Of(JobKey),
    /// Those with a hard anti-affinity against this job.
    Against(JobKey),
    /// Those that hold this counted resource.
    Holding(String),
    /// Those of this namespace, which count against its quota.
    Within(Namespace),
}

/// The jobs that the hard ones among `rules` name.
fn targets<'a>(job: &'a Job, rules: &'a [JobAffinity]) -> impl Iterator<Item = JobKey> {
    let hard = rules.iter().filter(|rule| rule.is_hard());
    hard.map(|rule| rule.target_key(job))
}

impl Topic {
    pub(crate) fn awaited_by(ask: &Ask<'_>) -> Vec<Self> {
        let job = ask.job();
        let Group { job_affinities, job_anti_affinities, .. } = ask.group();
        let named = targets(job, job_affinities).chain(targets(job, job_anti_affinities));
        let shunned = job.own_and_parent_keys().filter(|_| !ask.shunned_by().is_empty());
        let pooled = ask.custom().iter().filter(|(name, _)| ask.pools_with(name).next().is_some());
        (named.map(Self::Of).chain(shunned.map(Self::Against)))
            .chain(pooled.map(|&(name, _)| Self::Holding(name.to_owned())))
            .collect()
    }

    /// The topics of an allocation that holds room no longer, or under another version.
    fn left_by(alloc: &Allocation) -> impl Iterator<Item = Self> {
        let against = targets(alloc.job(), &alloc.group().job_anti_affinities).map(Self::Against);
        let counted = alloc.group().custom_demand().into_iter();
        let within = Self::Within(alloc.job().namespace.clone());
        against.chain(counted.map(|(name, _)| Self::Holding(name.to_owned()))).chain([within])
    }
}

#[derive(Default)]
pub(crate) struct Blocked {
    jobs: crate::core::Blocked<JobKey, Vec<Waiting>>,
    watchers: BTreeMap<Topic, BTreeSet<JobKey>>,
    /// The watchers whose topic has had news.
    told: BTreeSet<JobKey>,
}

impl Blocked {
    pub(crate) fn set(&mut self, job: &JobKey, waiting: Vec<Waiting>) {
        self.remove(job);
        for topic in waiting.iter().flat_map(|waiting| &waiting.topics) {
            self.watchers.entry(topic.clone()).or_default().insert(job.clone());
        }
        if !waiting.is_empty() {
            self.jobs.waiting.insert(job.clone(), waiting);
        }
    }

    fn remove(&mut self, job: &JobKey) {
        self.told.remove(job);
        for topic in self.jobs.waiting.remove(job).into_iter().flatten().flat_map(|it| it.topics) {
            if self.watchers.get_mut(&topic).is_some_and(|all| all.remove(job) && all.is_empty()) {
                self.watchers.remove(&topic);
            }
        }
    }

    pub(crate) fn note_room(&mut self, slot: Slot) {
        self.jobs.note_room(slot);
    }

    /// Something has changed on the node that no [`Self::note_alloc`] tells of.
    pub(crate) fn note_node(&mut self, slot: Slot) {
        self.jobs.note_room(slot);
        self.told.extend(std::mem::take(&mut self.watchers).into_values().flatten());
    }

    pub(crate) fn note_alloc(&mut self, delta: &Delta<Allocation>) {
        if self.watchers.is_empty() {
            return;
        }
        let [before, after] =
            [delta.before(), delta.after()].map(|it| it.filter(|it| it.holds_resources()));
        if before.map(|it| it.spec.index) != after.map(|it| it.spec.index) {
            let left = before.into_iter().flat_map(|alloc| Topic::left_by(alloc));
            for topic in delta.latest().job().own_and_parent_keys().map(Topic::Of).chain(left) {
                self.told.extend(self.watchers.remove(&topic).into_iter().flatten());
            }
        }
    }

    pub(crate) fn wake_all(&mut self) {
        self.jobs.wake_all();
    }

    pub(crate) fn forget_slots(&mut self) {
        self.jobs.forget_slots();
    }

    pub(crate) fn take_woken(
        &mut self,
        index: &NodeIndex,
        policy: &Policy,
        context: &Context,
    ) -> Vec<JobKey> {
        let mut woken = std::mem::take(&mut self.told);
        if let Some(freed) = self.jobs.take_freed() {
            let may_fit = |waiting: &Waiting| waiting.may_fit(&freed, index, policy, context);
            let fitting = self.jobs.waiting.iter().filter(|(_, all)| all.iter().any(may_fit));
            woken.extend(fitting.map(|(job, _)| job.clone()));
        }
        woken.iter().for_each(|job| self.remove(job));
        Vec::from_iter(woken)
    }
}

impl Waiting {
    fn may_fit(
        &self,
        freed: &Freed,
        index: &NodeIndex,
        policy: &Policy,
        context: &Context,
    ) -> bool {
        let Freed::On(slots) = freed else { return true };
        let ask = self.lacks_node.then(|| Ask::new(&self.spec, self.position, self.index, context));
        let Some(ask) = ask.flatten() else { return false };
        let may_evict = context.config.preemption.allows(ask.job().kind);
        let mut sites = slots.iter().filter_map(|&slot| index.site(slot, Collocated::default()));
        sites.any(|site| {
            let it = Candidate::at(&ask, &site);
            it.node().is_schedulable()
                && (may_evict || self.homes.contains(&it.node().id) || policy.fits(&it).is_ok())
                && policy.suits(&ask, site.node).is_ok()
        })
    }
}
