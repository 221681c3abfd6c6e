//! The writes of one command, and what follows from them for summaries, statuses and deployments.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{
    AllocId, Allocation, Change, Delta, Deployment, DeploymentId, EvalId, Evaluation, GroupSummary,
    Index, Job, JobKey, JobProgress, JobRecord, JobStatus, Node, PastRun, RequestId, RunOutcome,
    RunState, ServiceRegistration, Timestamp, Trigger,
};

use crate::wakeups::Wakeups;
use crate::{Rules, State, Stored, dependencies};

/// A command checks its conditions against `state` first, and only then writes through this.
pub(crate) struct Txn<'a> {
    pub(crate) state: &'a mut State,
    pub(crate) now: Timestamp,
    pub(crate) rules: Rules,
    /// The evaluations that this command has made.
    pub(crate) new_evals: Vec<EvalId>,
    pub(crate) request: RequestId,
    pub(crate) wakeups: Wakeups,
    pub(crate) removed_jobs: BTreeSet<JobKey>,
    changes: &'a mut Vec<Change>,
    // Working copies, so that a thousand allocations make one change to their job.
    jobs: BTreeMap<JobKey, JobRecord>,
    deployments: BTreeMap<DeploymentId, Deployment>,
}

impl<'a> Txn<'a> {
    pub(crate) fn new(
        state: &'a mut State,
        request: RequestId,
        now: Timestamp,
        rules: Rules,
        changes: &'a mut Vec<Change>,
    ) -> Self {
        Self {
            state,
            now,
            rules,
            new_evals: Vec::new(),
            request,
            wakeups: Wakeups::default(),
            removed_jobs: BTreeSet::new(),
            changes,
            jobs: BTreeMap::new(),
            deployments: BTreeMap::new(),
        }
    }

    pub(crate) fn index(&self) -> Index {
        self.state.index
    }

    /// The job with what this command has written, but for its status.
    pub(crate) fn job(&self, key: &JobKey) -> Option<&JobRecord> {
        self.jobs.get(key).or_else(|| self.state.job(key).map(Arc::as_ref))
    }

    pub(crate) fn written_jobs(&self) -> impl Iterator<Item = &JobRecord> {
        self.jobs.values()
    }

    /// The job's newest deployment, with what this command has written.
    pub(crate) fn latest_deployment(&self, job: &JobKey) -> Option<&Deployment> {
        let written = self.deployments.values().filter(|it| it.job == *job);
        let stored = self.state.job_deployments(job).next().map(Arc::as_ref);
        stored.into_iter().chain(written).max_by_key(|it| it.create_index)
    }

    pub(crate) fn job_mut(&mut self, key: &JobKey) -> Option<&mut JobRecord> {
        if !self.jobs.contains_key(key) {
            self.jobs.insert(key.clone(), JobRecord::clone(self.state.job(key)?));
        }
        self.jobs.get_mut(key)
    }

    /// Like `job_mut`, for a change that the job's watchers should see.
    pub(crate) fn touch_job(&mut self, key: &JobKey) -> Option<&mut JobRecord> {
        let index = self.index();
        let record = self.job_mut(key)?;
        record.modify_index = index;
        Some(record)
    }

    pub(crate) fn announce(&mut self, change: Change) {
        self.state.revision += u64::from(matches!(change, Change::Node(_) | Change::Alloc(_)));
        self.changes.push(change);
    }

    /// Stores `record` as made or changed by this write.
    pub(crate) fn put<R: Stored>(&mut self, mut record: R) {
        let index = self.index();
        let before = self.state.get::<R>(&record.key());
        record.set_indexes(before.map_or(index, |before| before.indexes().0), index);
        self.changes.push(R::change(R::table_mut(self.state).put(Arc::new(record), index)));
    }

    /// Whether there was such a record to remove.
    pub(crate) fn remove<R: Stored>(&mut self, key: &R::Key) -> bool {
        let index = self.index();
        let removed = R::table_mut(self.state).0.remove(key, index);
        removed.map(|delta| self.changes.push(R::change(delta))).is_some()
    }

    pub(crate) fn add_job(&mut self, record: JobRecord) {
        self.jobs.insert(record.job().key(), record);
    }

    pub(crate) fn remove_job(&mut self, key: &JobKey) {
        self.jobs.remove(key);
        let Some(removed) = self.state.remove_job(key) else { return };
        self.removed_jobs.insert(key.clone());
        self.count_in_parent(removed.latest(), Some(removed.latest().status), JobStatus::Dead);
        self.changes.push(Change::Job(removed));
    }

    pub(crate) fn summary_mut(&mut self, job: &JobKey, group: &str) -> Option<&mut GroupSummary> {
        Some(summary_of(self.job_mut(job)?, group))
    }

    pub(crate) fn deployment_mut(&mut self, id: DeploymentId) -> Option<&mut Deployment> {
        if !self.deployments.contains_key(&id) {
            self.deployments.insert(id, Deployment::clone(self.state.deployment(id)?));
        }
        self.deployments.get_mut(&id)
    }

    pub(crate) fn put_deployment(&mut self, mut deployment: Deployment) {
        // One that was written with its job is now being filled in.
        let before = self.state.deployment(deployment.id);
        deployment.create_index = before.map_or(self.index(), |before| before.create_index);
        deployment.create_time = before.map_or(self.now, |before| before.create_time);
        deployment.rollout = before.map_or(deployment.rollout, |before| before.rollout);
        self.deployments.insert(deployment.id, deployment);
    }

    pub(crate) fn remove_deployment(&mut self, id: DeploymentId) {
        self.deployments.remove(&id);
        self.changes.extend(self.state.remove_deployment(id).map(Change::Deployment));
    }

    pub(crate) fn put_node(&mut self, mut node: Node) {
        node.modify_index = self.index();
        self.wakeups.before_node(self.state, node.id);
        let delta = self.state.put_node(Arc::new(node));
        self.announce(Change::Node(delta));
    }

    pub(crate) fn remove_node(&mut self, node: &Node) {
        self.wakeups.before_node(self.state, node.id);
        if let Some(delta) = self.state.remove_node(node.id) {
            self.announce(Change::Node(delta));
        }
    }

    /// The bits of this command's `number`th new id, alike on every replica.
    pub(crate) fn derive_id(&self, number: u64) -> u128 {
        scramble(self.request.as_u128(), number)
    }

    /// A pending evaluation of `job`, with an id that every replica derives alike. Not yet stored.
    pub(crate) fn draft_eval(&mut self, job: &Job, trigger: Trigger) -> Evaluation {
        let id = EvalId::from_u128(self.derive_id(self.new_evals.len() as u64));
        self.new_evals.push(id);
        let mut eval = Evaluation::new(id, job, trigger, self.now);
        let key = &eval.job;
        let record = self.jobs.get(key).or(self.state.job(key).map(Arc::as_ref));
        eval.job_index = record.map_or(self.index(), |record| record.current.spec.index);
        eval
    }

    pub(crate) fn put_eval(&mut self, mut eval: Evaluation) {
        eval.create_index =
            self.state.eval(eval.id).map_or(self.index(), |before| before.create_index);
        eval.modify_index = self.index();
        eval.modify_time = self.now;
        self.job_mut(&eval.job); // Its status may change.
        self.changes.push(Change::Eval(self.state.put_eval(Arc::new(eval))));
    }

    pub(crate) fn remove_eval(&mut self, id: EvalId) {
        self.changes.extend(self.state.remove_eval(id).map(Change::Eval));
    }

    pub(crate) fn put_alloc(&mut self, mut alloc: Allocation) {
        alloc.modify_index = self.index();
        alloc.modify_time = self.now;
        if alloc.status.is_terminal() {
            self.keep_services(alloc.id, |_| false);
        }
        self.wakeups.before_alloc(self.state, &alloc);
        let delta = self.state.put_alloc(Arc::new(alloc));
        self.count_in_summary(&delta);
        let before = delta.before().map(Arc::as_ref);
        let alloc = delta.latest();
        if let Some(id) = alloc.deployment_id.filter(|_| Deployment::is_affected(before, alloc)) {
            let now = self.now;
            let rules = self.rules;
            self.deployment_mut(id).into_iter().for_each(|it| it.follow(before, alloc, now, rules));
        }
        if before.is_some_and(Allocation::is_stopping) && !alloc.is_stopping() {
            self.wakeups.ended(self.state, alloc);
        }
        self.announce(Change::Alloc(delta));
    }

    /// Changes what the servers want of an allocation, which wakes its node.
    pub(crate) fn direct_alloc(&mut self, id: AllocId, change: impl FnOnce(&mut Allocation)) {
        let Some(mut alloc) = self.state.alloc(id).map(|alloc| Allocation::clone(alloc)) else {
            return;
        };
        change(&mut alloc);
        alloc.desired_index = self.index();
        self.put_alloc(alloc);
    }

    pub(crate) fn remove_alloc(&mut self, id: AllocId) {
        self.keep_services(id, |_| false);
        if let Some(delta) = self.state.remove_alloc(id) {
            self.announce(Change::Alloc(delta));
        }
    }

    pub(crate) fn put_service(&mut self, instance: ServiceRegistration) {
        self.changes.push(Change::Service(self.state.put_service(Arc::new(instance))));
    }

    pub(crate) fn keep_services(
        &mut self,
        alloc: AllocId,
        keep: impl Fn(&ServiceRegistration) -> bool,
    ) {
        let gone: Vec<_> =
            self.state.alloc_services(alloc).filter(|instance| !keep(instance)).cloned().collect();
        for instance in gone {
            self.changes.extend(self.state.remove_service(&instance).map(Change::Service));
        }
    }

    fn count_in_parent(&mut self, record: &JobRecord, was: Option<JobStatus>, is: JobStatus) {
        let spec = &record.current.spec;
        let child = &spec.job;
        if child.parent_id.as_str().is_empty() || was == Some(is) {
            return;
        }
        let key = JobKey::new(child.namespace.clone(), child.parent_id.clone());
        let is_periodic =
            self.state.job(&key).is_some_and(|parent| parent.job().periodic.is_some());
        let run = (is == JobStatus::Dead && is_periodic && !child.is_template()).then(|| {
            let allocs: Vec<&Allocation> =
                self.state.job_allocs(&child.key()).map(Arc::as_ref).collect();
            let mut run = PastRun::of(spec, &allocs, self.now);
            // Its allocations do not show the work that was never placed.
            if run.outcome == RunOutcome::Complete && self.rules >= Rules::V0_2 {
                let JobProgress { state, cause, .. } = self.state.progress(record);
                if state != RunState::Complete {
                    let has_failed = state == RunState::Failed;
                    run.outcome = if has_failed { RunOutcome::Failed } else { RunOutcome::Stopped };
                    run.exit_code = None;
                    run.cause = cause;
                }
            }
            run
        });
        let Some(parent) = self.job_mut(&key) else { return };
        let count = parent.children.count_mut(is);
        *count = count.saturating_add(1);
        if let Some(count) = was.map(|status| parent.children.count_mut(status)) {
            *count = count.saturating_sub(1);
        }
        if let Some(run) = run {
            // A run that was evaluated again ends twice.
            parent.past_runs.retain(|past| past.launch_index != run.launch_index);
            parent.past_runs.insert(0, run);
            parent.past_runs.truncate(PastRun::KEPT);
        }
    }

    fn count_in_summary(&mut self, delta: &Delta<Allocation>) {
        let alloc = delta.latest();
        let rules = self.rules;
        let Some(record) = self.job_mut(&alloc.job().key()) else { return };
        // One of a purged job that is updated in place is new to the job that took the name.
        let was_counted = |before: &&Arc<Allocation>| {
            rules < Rules::V0_2 || before.spec.create_index == alloc.spec.create_index
        };
        let before = delta.before().filter(was_counted).map(|before| before.status);
        if record.current.spec.create_index != alloc.spec.create_index
            || before == Some(alloc.status)
        {
            return;
        }
        let summary = summary_of(record, &alloc.group().name);
        let count = summary.count_mut(alloc.status);
        *count = count.saturating_add(1);
        if let Some(count) = before.map(|status| summary.count_mut(status)) {
            *count = count.saturating_sub(1);
        }
    }

    fn settle_dependencies(&mut self) {
        let has_any = |record: &JobRecord| !record.dependencies.is_empty();
        let had_any = |key| self.state.job(key).is_some_and(|it| has_any(it));
        if self.state.dependents.has_waiters()
            || !self.removed_jobs.is_empty()
            || self.jobs.iter().any(|(key, record)| has_any(record) || had_any(key))
            || self.deployments.values().any(|it| had_any(&it.job))
        {
            let deployed = self.deployments.values().map(|it| &it.job);
            let changed = self.jobs.keys().chain(deployed).chain(&self.removed_jobs);
            let changed = changed.cloned().collect();
            dependencies::settle(self, changed);
        }
    }

    /// Stores the working copies that have changed.
    pub(crate) fn commit(mut self) -> Vec<EvalId> {
        // What follows from dependencies is not the caller's to follow.
        let own_evals = self.new_evals.len();
        self.settle_dependencies();
        self.new_evals.truncate(own_evals);
        let index = self.index();
        for (id, mut deployment) in std::mem::take(&mut self.deployments) {
            if self.state.deployment(id).is_none_or(|before| **before != deployment) {
                deployment.modify_index = index;
                deployment.modify_time = self.now;
                self.changes
                    .push(Change::Deployment(self.state.put_deployment(Arc::new(deployment))));
            }
        }
        // From the back, since a child's id begins with that of its parent, which it may change.
        while let Some((key, mut record)) = self.jobs.pop_last() {
            record.status = self.state.status_of(&record);
            let was = self.state.job(&key).map(|before| before.status);
            self.count_in_parent(&record, was, record.status);
            let before = self.state.job(&key);
            if before.is_some_and(|before| before.dependencies != record.dependencies) {
                record.modify_index = index;
                record.summary_index = index;
            }
            if before.is_none_or(|before| before.status != record.status) {
                record.modify_index = index;
            }
            if before.is_none_or(|before| {
                before.summary != record.summary
                    || before.children != record.children
                    || before.past_runs != record.past_runs
            }) {
                record.summary_index = index;
            }
            if record.modify_index == index || record.summary_index == index {
                self.changes.push(Change::Job(self.state.put_job(Arc::new(record))));
            }
        }
        self.changes.extend(self.wakeups.finish(self.state).into_iter().map(Change::SlotFreed));
        self.changes.extend((self.state.quota_usages.index == index).then_some(Change::QuotaUsage));
        self.new_evals
    }
}

pub(crate) fn summary_of<'a>(record: &'a mut JobRecord, group: &str) -> &'a mut GroupSummary {
    let position =
        record.summary.iter().position(|summary| summary.group == group).unwrap_or_else(|| {
            let summary = GroupSummary { group: group.to_owned(), ..GroupSummary::default() };
            record.summary.reserve_exact(1);
            record.summary.push(summary);
            record.summary.len() - 1
        });
    &mut record.summary[position]
}

/// The `number`th id that comes of a random `seed`, by SplitMix64. Stored logs depend on it.
fn scramble(seed: u128, number: u64) -> u128 {
    let mix = |half: u64| {
        let bits = half.wrapping_add(number.wrapping_add(2).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        u128::from(bits ^ (bits >> 31))
    };
    mix((seed >> 64) as u64) << 64 | mix(seed as u64)
}
