//! Finding the allocations that a hard anti-affinity keeps apart, from either side.

use std::sync::Arc;

use drover_model::job::{Group, Job, JobAffinity};
use drover_model::{Allocation, JobKey};
use imbl::OrdSet;

use super::slots::Stage;
use super::{Serial, State};

/// How far a rule reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Node,
    /// All nodes with the same value of an attribute.
    Domain,
}

type Entry = (JobKey, Reach, Stage, Serial);

/// What it takes to find, among the allocations that have not ended, both sides of a rule.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AntiAffinities {
    /// Those with a hard anti-affinity, by the job that it is about.
    rules: OrdSet<Entry>,
    /// By its parent, those of a job that was submitted with one, and so is not named after it.
    adopted: OrdSet<(JobKey, Stage, Serial)>,
}

pub(crate) fn hard_anti_affinities(group: &Group) -> impl Iterator<Item = &JobAffinity> {
    group.job_anti_affinities.iter().filter(|rule| rule.is_hard())
}

fn reach(rule: &JobAffinity) -> Reach {
    if rule.attribute.is_empty() { Reach::Node } else { Reach::Domain }
}

fn entries(serial: Serial, alloc: &Allocation) -> impl Iterator<Item = Entry> {
    hard_anti_affinities(alloc.group()).filter_map(move |rule| {
        Some((rule.target_key(alloc.job()), reach(rule), Stage::of(alloc)?, serial))
    })
}

fn as_adopted(serial: Serial, alloc: &Allocation) -> Option<(JobKey, Stage, Serial)> {
    let Job { id, parent_id, namespace, .. } = alloc.job();
    let parent = Some(parent_id.as_str()).filter(|parent| !parent.is_empty())?;
    if id.as_str().strip_prefix(parent).is_some_and(|rest| rest.starts_with('/')) {
        return None;
    }
    Some((JobKey::new(namespace.clone(), parent_id.clone()), Stage::of(alloc)?, serial))
}

impl AntiAffinities {
    /// Whether no allocation has a rule.
    pub(crate) fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub(crate) fn add(&mut self, serial: Serial, alloc: &Allocation) {
        self.rules.extend(entries(serial, alloc));
        self.adopted.extend(as_adopted(serial, alloc));
    }

    pub(super) fn remove(&mut self, serial: Serial, alloc: &Allocation) {
        entries(serial, alloc).for_each(|entry| drop(self.rules.remove(&entry)));
        if let Some(entry) = as_adopted(serial, alloc) {
            self.adopted.remove(&entry);
        }
    }

    /// Whether any allocation has a rule about `job`.
    pub(crate) fn concern(&self, job: &Job) -> bool {
        let is_target = |key: JobKey| {
            let least = (key, Reach::Node, Stage::Starting, 0);
            self.rules.get_next(&least).is_some_and(|(found, ..)| *found == least.0)
        };
        !self.is_empty() && job.own_and_parent_keys().any(is_target)
    }
}

impl State {
    /// The allocations in `stage` that a rule with an attribute may keep from `alloc`, wherever they are.
    ///
    /// It goes by their jobs alone, and may return one twice.
    pub(crate) fn domain_rivals<'a>(
        &'a self,
        alloc: &'a Allocation,
        stage: Stage,
    ) -> impl Iterator<Item = &'a Arc<Allocation>> {
        let shunning = alloc.job().own_and_parent_keys().flat_map(move |key| {
            let at = |serial| (key.clone(), Reach::Domain, stage, serial);
            self.anti_affinities.rules.range(at(0)..=at(Serial::MAX))
        });
        let shunned = hard_anti_affinities(alloc.group())
            .filter(|rule| reach(rule) == Reach::Domain)
            .flat_map(move |rule| self.family_in(rule.target_key(alloc.job()), stage));
        shunning.filter_map(|(.., serial)| self.allocs.get(serial)).chain(shunned)
    }

    /// The allocations in `stage` on other nodes that are too near to `alloc`.
    pub(crate) fn too_near<'a>(
        &'a self,
        alloc: &'a Allocation,
        stage: Stage,
    ) -> impl Iterator<Item = &'a Arc<Allocation>> {
        // One that has just ended is no longer in the index.
        let has_rule = hard_anti_affinities(alloc.group()).next().is_some();
        let own = (has_rule || !self.anti_affinities.is_empty()).then_some(alloc.node_id);
        own.and_then(|id| self.node(id)).into_iter().flat_map(move |own| {
            self.domain_rivals(alloc, stage).filter(move |other| {
                let node = self.node(other.node_id).filter(|node| node.id != own.id);
                let outward = alloc.group().shuns(alloc.job(), other.job(), other.group());
                let inward = other.group().shuns(other.job(), alloc.job(), alloc.group());
                outward.chain(inward).any(|rule| {
                    let theirs = node.and_then(|node| rule.domain(node));
                    theirs.is_some() && theirs == rule.domain(own)
                })
            })
        })
    }

    /// The allocations in `stage` of `job` and of its children.
    pub(crate) fn family_in(
        &self,
        job: JobKey,
        stage: Stage,
    ) -> impl Iterator<Item = &Arc<Allocation>> {
        let own = self.by_job.get(&job);
        let at = |serial| (job.clone(), stage, serial);
        let adopted = self.anti_affinities.adopted.range(at(0)..=at(Serial::MAX));
        let adopted = adopted.filter_map(|(.., serial)| self.allocs.get(serial));
        let first = JobKey::new(job.namespace, format!("{}/", job.id.as_str()));
        let children = self.by_job.range(first.clone()..).take_while(move |(key, _)| {
            key.namespace == first.namespace && key.id.as_str().starts_with(first.id.as_str())
        });
        let all = own.into_iter().chain(children.map(|(_, members)| members));
        all.flat_map(move |members| self.members_in(members, stage)).chain(adopted)
    }
}
