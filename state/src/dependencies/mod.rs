//! Dependencies are decided in the very write that meets or fails them.
//!
//! So no leader has anything to remember, no status is too brief to be seen, and the next step's
//! evaluation costs no further entry. A `timeout` is an evaluation that waits for its time.

mod verdict;

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    DependencyPhase, DependencyState, Deployment, EvalId, EvalStatus, Evaluation, Job, JobKey,
    JobRecord, Trigger,
};

pub(crate) use self::verdict::{Judge, View};
use crate::txn::Txn;

/// The states of the dependencies of `job`, as the version that follows `before`.
pub(crate) fn carry_over(
    txn: &Txn<'_>,
    before: &[DependencyState],
    job: &Job,
) -> Vec<DependencyState> {
    if job.is_template() {
        return Vec::new();
    } else if job.stop {
        return before.to_vec();
    }
    let met = before.iter().filter(|it| it.phase == DependencyPhase::Met);
    let met = BTreeMap::from_iter(met.map(|it| ((it.group.as_str(), &it.dependency), it)));
    // A new version of batch work is a new run, which waits anew for all that can still tell.
    let is_gone = |id: &str| txn.state.job(&JobKey::new(job.namespace.clone(), id)).is_none();
    let stays = |it: &&&DependencyState| {
        !job.kind.is_batch() || (it.awaited_job().is_some() && is_gone(&it.dependency.job))
    };
    let state = |(group, dependency)| match met.get(&(group, dependency)).filter(stays) {
        Some(&met) => met.clone(),
        None => DependencyState {
            group: group.to_owned(),
            dependency: dependency.clone(),
            time: txn.now,
            ..DependencyState::default()
        },
    };
    job.all_dependencies().map(state).collect()
}

/// Has the dependencies of `job` that `is_chosen` wait anew, with their whole `timeout`.
pub(crate) fn renew(txn: &mut Txn<'_>, job: &JobKey, is_chosen: impl Fn(&DependencyState) -> bool) {
    let time = txn.now;
    let Some(record) = txn.job_mut(job) else { return };
    for state in record.dependencies.iter_mut().filter(|it| is_chosen(it)) {
        let DependencyState { group, dependency, .. } = std::mem::take(state);
        *state = DependencyState { group, dependency, time, ..DependencyState::default() };
    }
}

/// Decides what the changes to the jobs `changed` mean for them, and for those that wait for them.
pub(crate) fn settle(txn: &mut Txn<'_>, mut changed: BTreeSet<JobKey>) {
    let mut judge = Judge::default();
    while let Some(key) = changed.pop_first() {
        while advance(txn, &mut judge, &key) {}
        set_timers(txn, &key);
        pace_deployment(txn, &key);
        // A first run is news to those that wait for its parent.
        let parent = txn.job(&key).filter(|it| it.current.spec.create_index == txn.index());
        let parent =
            parent.map(|it| JobKey::new(key.namespace.clone(), it.job().parent_id.clone()));
        let index = &txn.state.dependents;
        let waiters = parent.iter().chain([&key]).flat_map(|it| index.waiters(it));
        for waiter in Vec::from_iter(waiters) {
            if advance(txn, &mut judge, &waiter) {
                changed.insert(waiter);
            }
        }
    }
}

/// Takes each dependency of a job one step on, if it can be. Returns whether any was.
fn advance(txn: &mut Txn<'_>, judge: &mut Judge, key: &JobKey) -> bool {
    let Some(record) = txn.job(key).filter(|record| record.is_waiting()) else { return false };
    let news = judge.news(&*txn, record);
    if news.is_empty() {
        return false;
    }
    let spec = record.current.spec.clone();
    let time = txn.now;
    let Some(JobRecord { dependencies, .. }) = txn.job_mut(key) else { return false };
    let mut met = BTreeSet::new();
    for (position, new) in news {
        if !dependencies[position].is_waiting() {
            continue;
        } else if matches!(new.phase, DependencyPhase::Failed | DependencyPhase::Skipped) {
            // What cannot start has no more use for its other dependencies.
            for other in dependencies.iter_mut().filter(|it| it.is_waiting()) {
                if new.holds(&other.group) {
                    other.phase = new.phase;
                    other.cause.clone_from(&new.cause);
                    other.time = time;
                }
            }
        } else if new.phase == DependencyPhase::Met {
            met.insert(new.group.clone());
        }
        dependencies[position] = DependencyState { time, ..new };
    }
    if met.iter().any(|group| !dependencies.iter().any(|it| it.holds(group))) {
        let eval = txn.draft_eval(&spec.job, Trigger::Dependency);
        txn.put_eval(eval);
    }
    judge.forget(key);
    true
}

/// Gives each `timeout` that runs an evaluation, and cancels those that are no longer needed.
fn set_timers(txn: &mut Txn<'_>, key: &JobKey) {
    let mut needed: BTreeSet<EvalId> = BTreeSet::new();
    if let Some(record) = txn.job(key).filter(|record| record.is_waiting()) {
        let spec = record.current.spec.clone();
        let waiting = record.dependencies.iter().filter(|it| it.is_waiting());
        needed.extend(waiting.clone().filter_map(|it| it.timer));
        let unset = waiting.filter(|it| it.timer.is_none()).filter_map(|it| it.dependency.timeout);
        for timeout in BTreeSet::from_iter(unset) {
            let mut eval = txn.draft_eval(&spec.job, Trigger::DependencyTimeout);
            eval.wait_until = Some(txn.now + timeout);
            eval.description = "created for the timeout of a dependency".into();
            needed.insert(eval.id);
            for state in txn.job_mut(key).into_iter().flat_map(|record| &mut record.dependencies) {
                if state.is_waiting() && state.dependency.timeout == Some(timeout) {
                    state.timer.get_or_insert(eval.id);
                }
            }
            txn.put_eval(eval);
        }
    }
    let timers = txn.state.open_evals(key).filter(|it| it.trigger == Trigger::DependencyTimeout);
    let needless = timers.filter(|it| it.status == EvalStatus::Pending && !needed.contains(&it.id));
    for mut eval in Vec::from_iter(needless.map(|it| Evaluation::clone(it))) {
        eval.status = EvalStatus::Canceled;
        eval.description = "the dependency no longer waits".into();
        txn.put_eval(eval);
    }
}

/// Tells the job's deployment which groups are held, so that their progress deadlines do not run.
fn pace_deployment(txn: &mut Txn<'_>, key: &JobKey) {
    let Some(record) = txn.job(key).filter(|it| !it.dependencies.is_empty()) else { return };
    let is_under_way =
        |it: &&Deployment| it.status.is_active() && it.job_index == record.current.spec.index;
    let Some(id) = txn.latest_deployment(key).filter(is_under_way).map(|it| it.id) else { return };
    let states = record.dependencies.clone();
    let now = txn.now;
    txn.deployment_mut(id).into_iter().for_each(|it| it.follow_dependencies(&states, now));
}

impl View for Txn<'_> {
    fn state(&self) -> &crate::State {
        self.state
    }

    fn record(&self, key: &JobKey) -> Option<&JobRecord> {
        self.job(key)
    }

    fn deployment(&self, key: &JobKey) -> Option<&Deployment> {
        self.latest_deployment(key)
    }

    fn written(&self) -> impl Iterator<Item = &JobRecord> {
        self.written_jobs()
    }

    fn is_removed(&self, key: &JobKey) -> bool {
        self.removed_jobs.contains(key)
    }
}
