//! A deployment's turn among those of its job's other regions.
//!
//! Each leader reads how far the others are and moves only its own deployment. So there is no
//! message that an election could lose.

use super::{Deployment, DeploymentStatus, DeploymentStep};
use crate::job::Multiregion;

/// How far a region is with its copy of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionStage {
    /// It has not answered.
    Unreachable,
    /// It lacks its copy.
    Unregistered,
    /// It has its copy, and nothing to roll out.
    Settled,
    /// Its deployment has this status.
    At(DeploymentStatus),
}

impl Deployment {
    /// The deployment's next multiregion step in the region `own`, given all regions' `stages`.
    pub fn step_among_regions(
        &self,
        own: &str,
        stages: &[(String, RegionStage)],
        regions: &Multiregion,
    ) -> Option<DeploymentStep> {
        decide(self.status, own, stages, regions).filter(
            |step| !matches!(step, DeploymentStep::Describe(text) if *text == self.description),
        )
    }
}

fn decide(
    status: DeploymentStatus,
    own: &str,
    stages: &[(String, RegionStage)],
    regions: &Multiregion,
) -> Option<DeploymentStep> {
    use DeploymentStatus::{Blocked, Cancelled, Failed, Initializing, Pending, Successful};
    let strategy = regions.strategy.clone().unwrap_or_default();
    let earlier = &stages[..stages.iter().position(|(region, _)| region == own)?];
    let others = || stages.iter().filter(|(region, _)| region != own);
    let decisive = match strategy.on_failure.as_str() {
        "fail_all" => stages,
        "fail_local" => &[],
        _ => earlier,
    };
    if let Some((region, _)) = decisive.iter().find(|(_, stage)| *stage == RegionStage::At(Failed))
    {
        return Some(DeploymentStep::Fail(format!(
            "Failed because of an error in peer region {region:?}"
        )));
    }
    let is_through = |stage: RegionStage| {
        matches!(stage, RegionStage::Settled | RegionStage::At(Blocked | Successful))
    };
    match status {
        Pending => {
            let is_unready = |stage: RegionStage| {
                matches!(
                    stage,
                    RegionStage::Unreachable
                        | RegionStage::Unregistered
                        | RegionStage::At(Initializing | Cancelled)
                )
            };
            let mut ahead = earlier
                .iter()
                .filter(|(_, stage)| !is_through(*stage) && *stage != RegionStage::At(Failed));
            let has_no_slot = strategy.max_parallel > 0
                && ahead.clone().count() >= strategy.max_parallel as usize;
            let awaited = others()
                .find(|(_, stage)| is_unready(*stage))
                .or(ahead.next().filter(|_| has_no_slot));
            Some(awaited.map_or(DeploymentStep::Start, |awaited| {
                waiting("Deployment is pending,", awaited)
            }))
        }
        // One that has succeeded has seen all through, or has been unblocked by an operator.
        Blocked if others().any(|(_, stage)| *stage == RegionStage::At(Successful)) => {
            Some(DeploymentStep::Succeed)
        }
        Blocked => {
            let awaited = others().find(|(_, stage)| !is_through(*stage));
            Some(awaited.map_or(DeploymentStep::Succeed, |awaited| {
                waiting("Deployment is complete but", awaited)
            }))
        }
        _ => None,
    }
}

fn waiting(lead: &str, (region, stage): &(String, RegionStage)) -> DeploymentStep {
    let why = match stage {
        RegionStage::Unreachable => ", which cannot be reached",
        RegionStage::Unregistered => ", which lacks this version",
        RegionStage::At(DeploymentStatus::Failed) => ", where it has failed",
        RegionStage::At(DeploymentStatus::Cancelled) => ", where it was cancelled",
        RegionStage::Settled | RegionStage::At(_) => "",
    };
    DeploymentStep::Describe(format!("{lead} waiting for peer region {region:?}{why}"))
}
