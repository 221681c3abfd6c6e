//! The deployment of a job's newest version: starting it, and how much it lets a plan change.

use std::sync::Arc;

use drover_model::job::Update;
use drover_model::{
    Allocation, Deployment, DeploymentId, DeploymentStatus, GroupRollout, JobVersion, Plan,
};

use super::GroupAllocs;

pub(super) struct Rollout<'s> {
    /// The newest version's deployment, unless that has succeeded.
    current: Option<&'s Deployment>,
    /// Whether the newest version has had one at all.
    has_had_one: bool,
    /// The id of `current`, or of the one that this plan may start.
    id: DeploymentId,
    /// The groups of the one that this plan starts.
    starting: Vec<GroupRollout>,
    /// Whether a dependency holds the group that is being reconciled.
    pub(super) awaits_dependency: bool,
}

impl<'s> Rollout<'s> {
    /// Cancels a deployment that is of another version than `spec`.
    pub(super) fn begin(
        latest: Option<&'s Arc<Deployment>>,
        spec: Option<&Arc<JobVersion>>,
        plan: &mut Plan,
        new_id: DeploymentId,
    ) -> Self {
        plan.seen_deployment = latest.map(|latest| (latest.id, latest.status));
        plan.seen_promotions = latest.map_or(0, |latest| latest.promotions());
        let own = latest.filter(|latest| spec.is_some_and(|spec| spec.index == latest.job_index));
        if let Some(stale) = latest.filter(|latest| own.is_none() && latest.status.is_active()) {
            plan.deployment_updates.push(stale.cancellation(spec.is_none()));
        }
        let current = own
            .filter(|own| {
                !matches!(own.status, DeploymentStatus::Successful | DeploymentStatus::Cancelled)
            })
            .map(Arc::as_ref);
        Self {
            current,
            has_had_one: own.is_some(),
            id: current.map_or(new_id, |current| current.id),
            starting: Vec::new(),
            awaits_dependency: false,
        }
    }

    fn status(&self) -> Option<DeploymentStatus> {
        self.current.map(|current| current.status)
    }

    /// Whether nothing of the newest version may be placed yet: for a dependency, or its region's turn.
    pub(super) fn is_waiting(&self) -> bool {
        self.awaits_dependency
            || matches!(
                self.status(),
                Some(DeploymentStatus::Initializing | DeploymentStatus::Pending)
            )
    }

    /// Whether the newest version must spread no further for now.
    pub(super) fn is_held(&self) -> bool {
        self.is_waiting()
            || matches!(self.status(), Some(DeploymentStatus::Paused | DeploymentStatus::Failed))
    }

    /// Whether the newest version of the group has yet to be promoted, or to be healthy throughout.
    pub(super) fn is_unproven(&self, subject: &GroupAllocs<'_, '_>) -> bool {
        let is_rolled_out = subject.group.rollout().is_some() && !subject.spec.job.kind.is_batch();
        match self.group(&subject.group.name) {
            Some(state) => !state.promoted && !state.is_done(),
            None => is_rolled_out && !self.has_had_one,
        }
    }

    /// Whether the deployment's time ran out before there was room for any of the group. That says
    /// nothing against the version.
    pub(super) fn has_failed_for_room(&self, name: &str) -> bool {
        let failed = self.current.filter(|current| current.status == DeploymentStatus::Failed);
        failed.filter(|_| !self.awaits_dependency).is_some_and(|failed| {
            let is_overdue = |group: &GroupRollout| {
                group.require_progress_by.is_some_and(|deadline| deadline <= failed.modify_time)
            };
            failed.group(name).is_some_and(|group| group.placed == 0)
                && failed.groups.iter().any(is_overdue)
        })
    }

    pub(super) fn has_failed_with(&self, alloc: &Allocation) -> bool {
        self.status() == Some(DeploymentStatus::Failed) && alloc.deployment_id == Some(self.id)
    }

    pub(super) fn goes_on_with(&self, alloc: &Allocation) -> bool {
        self.status().is_some_and(DeploymentStatus::is_active)
            && alloc.deployment_id == Some(self.id)
    }

    pub(super) fn group(&self, name: &str) -> Option<&'s GroupRollout> {
        self.current?.group(name)
    }

    /// The deployment that the group's new allocations join. Starts one if the version is new, or
    /// if `outdated` allocations have turned up since.
    pub(super) fn join(
        &mut self,
        subject: &GroupAllocs<'_, '_>,
        total: u32,
        canaries: u32,
        has_outdated: bool,
    ) -> Option<DeploymentId> {
        let update = subject.group.rollout().filter(|_| !subject.spec.job.kind.is_batch())?;
        if let Some(current) =
            self.current.filter(|current| current.status != DeploymentStatus::Initializing)
        {
            return (current.status.is_active() && current.group(&subject.group.name).is_some())
                .then_some(self.id);
        }
        let has_run = || {
            self.has_had_one
                || subject.allocs.iter().any(|alloc| alloc.spec.index == subject.spec.index)
        };
        if total == 0 || (self.current.is_none() && !has_outdated && has_run()) {
            return None;
        }
        let group = GroupRollout {
            group: subject.group.name.clone(),
            desired_total: total,
            desired_canaries: canaries,
            auto_promote: update.auto_promote,
            auto_revert: update.auto_revert,
            progress_deadline: update.progress_deadline,
            ..GroupRollout::default()
        };
        self.starting.push(group);
        Some(self.id)
    }

    /// How many more of `members`' group may be replaced while some have yet to prove healthy.
    pub(super) fn room<'a>(
        &self,
        update: Option<&Update>,
        members: impl Iterator<Item = &'a Allocation>,
    ) -> usize {
        let Some(update) = update else { return usize::MAX };
        let mut room = update.max_parallel as usize;
        for alloc in members.filter(|alloc| alloc.deployment_id == Some(self.id)) {
            match alloc.health {
                Some(health) if health.healthy => {}
                Some(_) => return 0,
                None => room = room.saturating_sub(1),
            }
        }
        room
    }

    pub(super) fn finish(self, spec: &JobVersion, plan: &mut Plan) {
        let is_filled_in = self.status() == Some(DeploymentStatus::Initializing);
        if self.starting.is_empty() && !is_filled_in {
            plan.eval.deployment_id = self
                .current
                .filter(|current| current.status.is_active())
                .map(|current| current.id)
                .or(plan.eval.deployment_id);
            return;
        }
        let mut deployment = Deployment::new(self.id, spec, plan.eval.priority);
        deployment.begin(self.starting, is_filled_in);
        plan.eval.deployment_id = Some(self.id);
        plan.deployment = Some(deployment);
    }
}
