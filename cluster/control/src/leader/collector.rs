//! Garbage collection: removes terminal objects from the state after their retention period.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use drover_model::acl::Token;
use drover_model::{
    AccessorId, AllocId, Change, Deployment, DeploymentId, EvalId, JobKey, NodeId, NodeStatus,
    Period, Timestamp,
};
use drover_state::command::{Collect, DeleteTokens};
use drover_state::{Command, State};

use super::{Context, Controller, Outcome, Step, Time};

/// Keeps a log entry small.
const IDS_IN_AN_ENTRY: usize = 8192;

/// How long terminal objects are kept before garbage collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    /// How often the leader runs garbage collection.
    pub interval: Period,
    /// Dead jobs.
    pub jobs: Period,
    /// Evaluations and allocations.
    pub evals: Period,
    /// Evaluations and allocations of batch jobs.
    pub batch_evals: Period,
    /// Deployments.
    pub deployments: Period,
    /// Nodes that are down.
    pub nodes: Period,
    /// Tokens that have expired.
    pub tokens: Period,
    /// Root keys that nothing needs.
    pub root_keys: Period,
}

impl Default for Retention {
    fn default() -> Self {
        let hours = |hours: u64| Period::from_secs(hours * 3600);
        Self {
            interval: Period::from_secs(300),
            jobs: hours(4),
            evals: hours(1),
            batch_evals: hours(24),
            deployments: hours(1),
            nodes: hours(24),
            tokens: hours(1),
            root_keys: hours(1),
        }
    }
}

/// Makes a [`Sweep`] at each interval of its [`Retention`].
#[derive(Debug)]
pub struct Collector {
    retention: Retention,
    owns_global_tokens: bool,
    swept: Period,
    sweep: Option<Sweep>,
}

impl Collector {
    /// Set `owns_global_tokens` only in the authoritative region, to remove expired global tokens.
    pub fn new(retention: Retention, owns_global_tokens: bool) -> Self {
        Self { retention, owns_global_tokens, swept: Period::ZERO, sweep: None }
    }
}

impl Controller for Collector {
    type Key = ();

    fn observe(&mut self, _: &State, change: &Change, due: &mut BTreeSet<()>) {
        if matches!(change, Change::Reset) {
            self.sweep = None;
            due.insert(());
        }
    }

    fn step(&mut self, (): &(), Context { state, time }: Context<'_>) -> Step {
        let interval = self.retention.interval.max(Period::from_secs(1));
        if let Some(left) = time.until(self.swept + interval) {
            return Step::Wait(left);
        }
        let age = Age { retention: Some(self.retention), time };
        let sweep = self.sweep.get_or_insert_with(|| Sweep::of(age, self.owns_global_tokens));
        if let Some(command) = sweep.next(state) {
            return Step::write(command);
        }
        self.sweep = None;
        self.swept = time.elapsed;
        Step::Wait(interval)
    }

    fn settle(&mut self, (): &(), outcome: &Outcome, context: Context<'_>) -> Step {
        if let Err(error) = outcome {
            tracing::warn!("cannot collect what has ended: {error}");
            self.sweep = None;
            self.swept = context.time.elapsed;
        }
        Step::Wait(Period::ZERO)
    }
}

/// The commands of one collection.
#[derive(Debug)]
pub struct Sweep {
    age: Age,
    owns_global_tokens: bool,
    tables_done: usize,
    commands: VecDeque<Command>,
}

impl Sweep {
    /// A forced collection of everything that has ended by `time`, whatever its retention period.
    pub fn everything(time: Time, owns_global_tokens: bool) -> Self {
        Self::of(Age { retention: None, time }, owns_global_tokens)
    }

    fn of(age: Age, owns_global_tokens: bool) -> Self {
        Self { age, owns_global_tokens, tables_done: 0, commands: VecDeque::new() }
    }

    /// Returns the next command. `state` must include the earlier ones. It may scan a whole table.
    pub fn next(&mut self, state: &State) -> Option<Command> {
        let age = self.age;
        while self.commands.is_empty() {
            // Jobs go first, since that frees their allocations, and those free their evaluations.
            self.commands = match self.tables_done {
                0 => collect(&dead_jobs(state, age), |collect| &mut collect.jobs),
                1 => collect(&ended_allocs(state, age), |collect| &mut collect.allocs),
                2 => collect(&closed_evals(state, age), |collect| &mut collect.evals),
                3 => collect(&ended_deployments(state, age), |collect| &mut collect.deployments),
                4 => collect(&down_nodes(state, age), |collect| &mut collect.nodes),
                5 => expired_tokens(state, age, self.owns_global_tokens)
                    .chunks(IDS_IN_AN_ENTRY)
                    .map(|ids| DeleteTokens::new(ids.to_vec()).into())
                    .collect(),
                _ => return None,
            };
            self.tables_done += 1;
        }
        self.commands.pop_front()
    }
}

fn collect<T: Clone>(ids: &[T], field: fn(&mut Collect) -> &mut Vec<T>) -> VecDeque<Command> {
    let command = |ids: &[T]| {
        let mut collect = Collect::default();
        *field(&mut collect) = ids.to_vec();
        collect.into()
    };
    ids.chunks(IDS_IN_AN_ENTRY).map(command).collect()
}

#[derive(Clone, Copy, Debug)]
struct Age {
    retention: Option<Retention>,
    time: Time,
}

impl Age {
    /// Whether the retention period is over, not counting forward steps of the wall clock.
    fn is_past(self, ended: Timestamp, kept: impl Fn(Retention) -> Period) -> bool {
        self.retention.map(kept).is_none_or(|kept| {
            let recent = self.time.last_step.filter(|step| step.at + kept > self.time.elapsed);
            ended + kept + recent.map_or(Period::ZERO, |step| step.gained) <= self.time.wall
        })
    }

    fn of_work(self, ended: Timestamp, is_batch: bool) -> bool {
        self.is_past(ended, |kept| if is_batch { kept.batch_evals } else { kept.evals })
    }
}

fn dead_jobs(state: &State, age: Age) -> Vec<JobKey> {
    let is_old = |time: Timestamp| age.is_past(time, |kept| kept.jobs);
    let dead = state
        .jobs(..)
        .filter(|record| record.is_collectable() && is_old(record.current.spec.submit_time))
        .filter(|record| record.dependencies.iter().all(|it| is_old(it.time)));
    let keys = dead.map(|record| record.job().key());
    keys.filter(|key| {
        state.job_allocs(key).all(|alloc| alloc.status.is_terminal() && is_old(alloc.modify_time))
    })
    .collect()
}

fn ended_allocs(state: &State, age: Age) -> Vec<AllocId> {
    let old = state.allocs().filter(|alloc| {
        age.of_work(alloc.modify_time, alloc.job().kind.is_batch())
            || state.job(&alloc.job().key()).is_none()
    });
    // A node removes the files of an allocation that is no longer listed.
    old.filter(|alloc| state.is_collectable(alloc) && !state.is_disk_wanted(alloc))
        .map(|alloc| alloc.id)
        .collect()
}

fn closed_evals(state: &State, age: Age) -> Vec<EvalId> {
    let in_use: HashSet<EvalId> = state.allocs().map(|alloc| alloc.eval_id).collect();
    let closed =
        state.evals(..).filter(|eval| eval.status.is_terminal() && !in_use.contains(&eval.id));
    closed
        .filter(|eval| {
            age.of_work(eval.modify_time, eval.kind.is_batch() && state.job(&eval.job).is_some())
        })
        .map(|eval| eval.id)
        .collect()
}

fn ended_deployments(state: &State, age: Age) -> Vec<DeploymentId> {
    let old = state.deployments(..).filter(|found| {
        !found.status.is_active() && age.is_past(found.modify_time, |kept| kept.deployments)
    });
    // The newest tells the scheduler whether its version has failed.
    let is_needed = |found: &Arc<Deployment>| {
        state.job(&found.job).is_some_and(|record| record.current.spec.index == found.job_index)
    };
    old.filter(|found| !is_needed(found)).map(|found| found.id).collect()
}

fn down_nodes(state: &State, age: Age) -> Vec<NodeId> {
    let down = state.nodes(..).filter(|node| node.status == NodeStatus::Down);
    down.filter(|node| age.is_past(node.status_time, |kept| kept.nodes))
        .map(|node| node.id)
        .collect()
}

fn expired_tokens(state: &State, age: Age, owns_global: bool) -> Vec<AccessorId> {
    let is_old = |token: &&Arc<Token>| {
        token
            .expires
            .is_some_and(|end| end <= age.time.wall && age.is_past(end, |kept| kept.tokens))
            && (owns_global || !token.global)
    };
    state.tokens().filter(is_old).map(|token| token.accessor).collect()
}
