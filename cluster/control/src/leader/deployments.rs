//! Moving deployments on: promoting, succeeding, and failing at a deadline.

use std::collections::{BTreeSet, HashMap};

use drover_model::{
    Change, Deployment, DeploymentId, DeploymentStep, NextStep, Period, RegionStage,
};
use drover_state::State;
use drover_state::command::StepDeployment;

use super::{Context, Controller, Outcome, ProposalError, Step};

/// How often a deployment that cannot fail until the servers are upgraded is looked at.
const UPGRADE_CHECK: Period = Period::from_secs(10);

/// Promotes deployments, ends them with success, and fails them.
#[derive(Debug)]
pub struct Deployments {
    region: String,
    /// How far each region is with a deployment that spans several.
    stages: HashMap<DeploymentId, Vec<(String, RegionStage)>>,
}

impl Deployments {
    /// Creates the controller for the deployments of `region`.
    pub fn new(region: String) -> Self {
        Self { region, stages: HashMap::new() }
    }

    /// Sets each region's stage in deployment `id`, in the job's order. Call `Agenda::wake` next.
    pub fn hear(&mut self, id: DeploymentId, stages: Vec<(String, RegionStage)>) {
        self.stages.insert(id, stages);
    }

    fn among_regions(&self, state: &State, deployment: &Deployment) -> Option<DeploymentStep> {
        let stages = self.stages.get(&deployment.id)?;
        let version = state.job(&deployment.job)?.version(deployment.job_version)?;
        let regions = version.spec.job.multiregion.as_ref()?;
        deployment.step_among_regions(&self.region, stages, regions)
    }
}

fn take(deployment: &Deployment, step: DeploymentStep) -> Step {
    Step::write(StepDeployment { id: deployment.id, step, seen: Some(deployment.modify_index) })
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
        let job_allocs = || state.job_allocs(&deployment.job);
        match deployment.next_step(job_allocs, |id| state.alloc(id), context.time.wall) {
            NextStep::Take(step) => take(deployment, step),
            NextStep::Wait(until) => self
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
