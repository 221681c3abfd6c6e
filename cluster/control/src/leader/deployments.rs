//! Moving deployments on: promoting, succeeding, and failing at a deadline.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use drover_model::{
    Allocation, Change, Deployment, DeploymentId, DeploymentStatus, DesiredStatus, GroupRollout,
    Period, Timestamp,
};
use drover_state::State;
use drover_state::command::{DeploymentStep, StepDeployment};

use super::{Context, Controller, Outcome, ProposalError, RegionStage, Step, multiregion};

/// How often a deployment that cannot fail until the servers are upgraded is looked at.
const UPGRADE_CHECK: Period = Period::from_secs(10);

enum Next {
    Take(DeploymentStep),
    Wait(Option<Timestamp>),
}

/// Promotes deployments, ends them with success, and fails them.
#[derive(Debug)]
pub struct Deployments {
    region: String,
    /// How far each region is with a deployment that spans several.
    stages: HashMap<DeploymentId, Vec<(String, RegionStage)>>,
}

impl Deployments {
    /// For the deployments of `region`.
    pub fn new(region: String) -> Self {
        Self { region, stages: HashMap::new() }
    }

    /// Takes in how far the regions of the deployment `id` are, in its job's order. Wake it next.
    pub fn hear(&mut self, id: DeploymentId, stages: Vec<(String, RegionStage)>) {
        self.stages.insert(id, stages);
    }

    fn among_regions(&self, state: &State, deployment: &Deployment) -> Option<DeploymentStep> {
        let stages = self.stages.get(&deployment.id)?;
        let version = state.job(&deployment.job)?.version(deployment.job_version)?;
        let regions = version.spec.job.multiregion.as_ref()?;
        multiregion::decide(deployment.status, &self.region, stages, regions).filter(
            |step| !matches!(step, DeploymentStep::Describe(text) if *text == deployment.description),
        )
    }
}

fn take(deployment: &Deployment, step: DeploymentStep) -> Step {
    let mut command = StepDeployment::new(deployment.id, step);
    command.seen = Some(deployment.modify_index);
    Step::write(command)
}

impl Controller for Deployments {
    type Key = DeploymentId;

    fn observe(&mut self, state: &State, change: &Change, due: &mut BTreeSet<DeploymentId>) {
        match change {
            Change::Deployment(delta) => due.extend([delta.latest().id]),
            Change::Reset => {
                self.stages.retain(|&id, _| state.deployment(id).is_some());
                let active = state.deployments(..).filter(|found| found.status.is_active());
                due.extend(active.map(|found| found.id));
            }
            _ => {}
        }
    }

    fn step(&mut self, id: &DeploymentId, context: Context<'_>) -> Step {
        let state = context.state;
        let Some(deployment) = state.deployment(*id).filter(|found| found.status.is_active())
        else {
            self.stages.remove(id);
            return Step::Idle;
        };
        match next_step(state, deployment, context.time.wall) {
            Next::Take(step) => take(deployment, step),
            Next::Wait(until) => self
                .among_regions(state, deployment)
                .map_or_else(|| context.wait_for(until), |step| take(deployment, step)),
        }
    }

    fn settle(&mut self, id: &DeploymentId, outcome: &Outcome, context: Context<'_>) -> Step {
        match (outcome, context.state.deployment(*id)) {
            (Err(ProposalError::Unsupported(why)), Some(found)) if *why != found.description => {
                tracing::warn!("deployment {} of job {}: {why}", id.short(), found.job);
                take(found, DeploymentStep::Describe(why.clone()))
            }
            (Err(ProposalError::Unsupported(_)), _) => Step::Wait(UPGRADE_CHECK),
            _ => Step::after(outcome),
        }
    }
}

/// Whether the group has an unhealthy allocation, and no time or no attempt left to make up for it.
fn cannot_recover(state: &State, deployment: &Deployment, group: &GroupRollout) -> bool {
    let is_final = |alloc: &Arc<Allocation>| {
        let history = alloc.history();
        alloc.deployment_id == Some(deployment.id)
            && alloc.group().name == group.group
            && alloc.desired == DesiredStatus::Run
            && history.next.is_none()
            && !history.replace_now
            && alloc.health.is_some_and(|health| !health.healthy)
            && !alloc.may_be_rescheduled(alloc.modify_time)
    };
    group.unhealthy > 0
        && (group.progress_deadline.is_zero() || state.job_allocs(&deployment.job).any(is_final))
}

/// What follows from the deployment's own region.
fn next_step(state: &State, deployment: &Deployment, now: Timestamp) -> Next {
    let groups = || deployment.groups.iter();
    // A pause holds nothing back once all are healthy.
    let is_through = deployment.status == DeploymentStatus::Paused
        && groups().all(|group| group.is_done() && group.unhealthy == 0);
    if deployment.status != DeploymentStatus::Running && !is_through {
        return Next::Wait(None);
    } else if groups().any(|group| cannot_recover(state, deployment, group)) {
        return Next::Take(DeploymentStep::Fail("Failed due to unhealthy allocations".into()));
    } else if groups().all(GroupRollout::is_done) {
        return Next::Take(if deployment.rollout.is_some() {
            DeploymentStep::Block
        } else {
            DeploymentStep::Succeed
        });
    }
    let has_its_canaries = |group: &GroupRollout| {
        let canaries = group.canaries.iter().filter_map(|&id| state.alloc(id));
        let healthy = canaries.filter(|alloc| {
            !alloc.is_terminal() && alloc.health.is_some_and(|health| health.healthy)
        });
        group.awaits_promotion() && healthy.count() as u32 >= group.desired_canaries
    };
    let mut on_trial = groups().filter(|group| group.awaits_promotion()).peekable();
    if on_trial.peek().is_some()
        && on_trial.all(|group| group.auto_promote && has_its_canaries(group))
    {
        return Next::Take(DeploymentStep::Promote(Vec::new()));
    }
    // Waiting for an operator is no lack of progress.
    let deadlines = groups()
        .filter(|group| !group.is_done() && !has_its_canaries(group))
        .filter(|group| {
            group.require_progress_by.is_some_and(|deadline| deadline > now)
                || !state.has_waiting_allocs(deployment, &group.group)
        })
        .filter_map(|group| group.require_progress_by);
    match deadlines.min() {
        Some(deadline) if deadline <= now => {
            Next::Take(DeploymentStep::Fail("Failed due to progress deadline".into()))
        }
        deadline => Next::Wait(deadline),
    }
}
