//! Moving allocations off draining nodes, no faster than their groups allow.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use drover_model::job::JobType;
use drover_model::{Allocation, Change, ClientStatus, JobKey, NodeId, NodeStatus, Timestamp};
use drover_state::State;
use drover_state::command::AdvanceDrains;

use super::{Context, Controller, Step};

/// Keeps a log entry near 1 MiB. The change that it makes brings on the next.
const MOVES_IN_AN_ENTRY: usize = 1 << 16;

/// Migrates allocations off draining nodes, and ends the drains that are complete.
#[derive(Debug, Default)]
pub struct Drains {
    draining: BTreeSet<NodeId>,
}

impl Controller for Drains {
    type Key = ();

    fn observe(&mut self, state: &State, change: &Change, due: &mut BTreeSet<()>) {
        match change {
            Change::Node(delta) if delta.after().is_some_and(|node| node.drain.is_some()) => {
                self.draining.insert(delta.latest().id);
            }
            Change::Node(delta) => drop(self.draining.remove(&delta.latest().id)),
            Change::Reset => {
                let draining = state.nodes(..).filter(|node| node.drain.is_some());
                self.draining = draining.map(|node| node.id).collect();
            }
            // A job's count decides how many may be away.
            Change::Alloc(_) | Change::Job(_) => {}
            _ => return,
        }
        due.extend((!self.draining.is_empty()).then_some(()));
    }

    fn step(&mut self, (): &(), context: Context<'_>) -> Step {
        let (advance, deadline) = next_moves(context.state, &self.draining, context.time.wall);
        if advance == AdvanceDrains::default() {
            context.wait_for(deadline)
        } else {
            Step::write(advance)
        }
    }
}

fn is_leaving(alloc: &Allocation) -> bool {
    alloc.is_terminal() || alloc.history().migrate
}

/// Whether an allocation counts as available. One whose health is tracked must be healthy.
fn is_serving(alloc: &Allocation) -> bool {
    let is_on_trial = alloc.deployment_id.is_some()
        || (alloc.history().previous.is_some() && alloc.group().migrate.is_some());
    !is_leaving(alloc)
        && alloc.status == ClientStatus::Running
        && alloc.health.map_or(!is_on_trial, |health| health.healthy)
}

/// How many more of the group may be away, over all draining nodes.
fn allowance(state: &State, job: &JobKey, name: &str) -> u32 {
    let Some(group) = state.job(job).and_then(|record| record.job().group(name)) else {
        return u32::MAX;
    };
    let serving = state
        .job_allocs(job)
        .filter(|alloc| alloc.group().name == name && is_serving(alloc))
        .count() as u32;
    (serving + group.migrate.as_ref().map_or(1, |migrate| migrate.max_parallel.max(1)))
        .saturating_sub(group.count)
}

/// What to do now, and the next deadline.
fn next_moves(
    state: &State,
    draining: &BTreeSet<NodeId>,
    now: Timestamp,
) -> (AdvanceDrains, Option<Timestamp>) {
    let mut advance = AdvanceDrains::default();
    let mut deadlines = BTreeSet::new();
    let mut allowances: HashMap<(JobKey, &str), u32> = HashMap::new();
    let nodes = draining.iter().filter_map(|&id| state.node(id));
    for (node, drain) in nodes.filter_map(|node| Some((node, node.drain.as_ref()?))) {
        let is_forced =
            drain.force_at.is_some_and(|time| time <= now) || node.status == NodeStatus::Down;
        deadlines.extend(drain.force_at.filter(|_| !is_forced));
        let is_affected = |alloc: &&Arc<Allocation>| {
            !(alloc.status.is_terminal()
                || (drain.ignore_system_jobs && alloc.job().kind == JobType::System))
        };
        let remaining: Vec<&Arc<Allocation>> =
            state.node_allocs(node.id).filter(is_affected).collect();
        let only_system_is_left = remaining.iter().all(|alloc| alloc.job().kind == JobType::System);
        for alloc in remaining.iter().filter(|alloc| !is_leaving(alloc)) {
            let moves = match alloc.job().kind {
                _ if is_forced => true,
                JobType::System => only_system_is_left,
                JobType::Service if alloc.health.is_some_and(|health| !health.healthy) => true,
                JobType::Service if is_serving(alloc) => {
                    let left = allowances
                        .entry((alloc.job().key(), &alloc.group().name))
                        .or_insert_with_key(|(job, group)| allowance(state, job, group));
                    left.checked_sub(1).map(|fewer| *left = fewer).is_some()
                }
                _ => false,
            };
            advance.migrate.extend(moves.then_some(alloc.id));
        }
        if remaining.iter().all(|alloc| is_forced && alloc.is_terminal()) {
            advance.complete.push(node.id);
        }
    }
    advance.migrate.truncate(MOVES_IN_AN_ENTRY);
    (advance, deadlines.first().copied())
}
