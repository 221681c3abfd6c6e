//! Whether a plan's placements keep every hard anti-affinity, their own and those of others.

use std::borrow::Cow;
use std::collections::BTreeMap;

use drover_model::job::{Group, Job, JobAffinity};
use drover_model::{AllocId, Allocation, Index, Node, NodeId, Plan};

use super::{PlanRefusal, Stopped};
use crate::State;
use crate::tables::{Stage, hard_anti_affinities};

pub(super) fn check(
    state: &State,
    plan: &Plan<Index>,
    stopped: &Stopped<'_>,
    placements: &[Allocation],
) -> Result<(), PlanRefusal> {
    let is_shunned = placements.first().is_some_and(|it| state.anti_affinities.concern(it.job()));
    let has_rule = |alloc: &Allocation| hard_anti_affinities(alloc.group()).next().is_some();
    if !is_shunned && !placements.iter().any(has_rule) {
        return Ok(());
    }
    let updated = updated(state, plan);
    let as_planned = |alloc| {
        let other = Member::of(alloc);
        let stays = Allocation::holds_resources(alloc) && !stopped.contains_key(&other.id);
        stays.then(|| {
            updated.get(&other.id).map_or(other, |&(job, group)| Member { job, group, ..other })
        })
    };
    // The copies of one version of a group are kept from the same places.
    let version = |alloc: &Allocation| (alloc.spec.index, alloc.group_position);
    let mut barred = BTreeMap::new();
    for alloc in placements {
        barred.entry(version(alloc)).or_insert_with(|| {
            let mut places = Barred::new(Member::of(alloc));
            let stages = [Stage::Starting, Stage::Running].into_iter();
            let rivals = stages.flat_map(|stage| state.domain_rivals(alloc, stage));
            rivals.filter_map(|it| as_planned(&**it)).for_each(|other| places.add(state, other));
            places
        });
    }
    for alloc in placements {
        let new = Member::of(alloc);
        let node = state.node(new.node).ok_or(PlanRefusal::NodeUnavailable(new.node))?;
        let mut neighbours = state.node_allocs(new.node).filter_map(|it| as_planned(&**it));
        let rival = (barred.get(&version(alloc)).and_then(|places| places.rival_near(node)))
            .or_else(|| neighbours.find(|it| new.rules_with(*it).next().is_some()).map(|it| it.id));
        if let Some(rival) = rival {
            return Err(PlanRefusal::AntiAffinity(new.node, rival));
        }
        barred.values_mut().for_each(|places| places.add(state, new));
    }
    Ok(())
}

/// What the allocations become that the plan updates in place, which may drop a rule.
fn updated<'a>(state: &'a State, plan: &Plan<Index>) -> BTreeMap<AllocId, (&'a Job, &'a Group)> {
    let job = state.job(&plan.eval.job).map(|record| record.job());
    let updates = plan.updates.iter().filter_map(|update| {
        Some((update.id, (job?, job?.groups.get(update.group_position as usize)?)))
    });
    updates.collect()
}

/// What the rules need to know of an allocation.
#[derive(Clone, Copy)]
struct Member<'a> {
    id: AllocId,
    node: NodeId,
    job: &'a Job,
    group: &'a Group,
}

impl<'a> Member<'a> {
    fn of(alloc: &'a Allocation) -> Self {
        Self { id: alloc.id, node: alloc.node_id, job: alloc.job(), group: alloc.group() }
    }

    /// The hard anti-affinities of either against the other.
    fn rules_with(self, other: Self) -> impl Iterator<Item = &'a JobAffinity> {
        let outward = self.group.shuns(self.job, other.job, other.group);
        outward.chain(other.group.shuns(other.job, self.job, self.group))
    }
}

/// The places that the copies of one group are kept from, each with an allocation that is the cause.
struct Barred<'a> {
    copy: Member<'a>,
    nodes: BTreeMap<NodeId, AllocId>,
    /// By attribute: a rule that has it, and its barred values.
    domains: BTreeMap<&'a str, (&'a JobAffinity, BTreeMap<Cow<'a, str>, AllocId>)>,
}

impl<'a> Barred<'a> {
    fn new(copy: Member<'a>) -> Self {
        Self { copy, nodes: BTreeMap::new(), domains: BTreeMap::new() }
    }

    fn add(&mut self, state: &'a State, other: Member<'a>) {
        for rule in self.copy.rules_with(other) {
            if let Some(value) = state.node(other.node).and_then(|node| rule.domain(node)) {
                let entry = self.domains.entry(&rule.attribute);
                entry.or_insert_with(|| (rule, BTreeMap::new())).1.insert(value, other.id);
            } else {
                self.nodes.insert(other.node, other.id);
            }
        }
    }

    fn rival_near(&self, node: &Node) -> Option<AllocId> {
        let mut domains = self.domains.values();
        let in_domain = || domains.find_map(|(rule, values)| values.get(&*rule.domain(node)?));
        self.nodes.get(&node.id).or_else(in_domain).copied()
    }
}
