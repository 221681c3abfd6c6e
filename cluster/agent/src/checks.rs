//! The checks of a job that follow from what an agent's drivers and hooks can do.

use drover_alloc_runner::templates::TemplateLint;
use drover_alloc_runner::{Abilities, Feature};
use drover_model::{Diagnostic, Job, Lint};
use drover_server::Admission;
use drover_state::State;

/// What every client can do, given the right machine.
const BUILT_IN: [Feature; 15] = [
    Feature::Actions,
    Feature::Artifacts,
    Feature::CheckRestart,
    Feature::Connect,
    Feature::CustomResources,
    Feature::Devices,
    Feature::Identities,
    Feature::MigratingDisks,
    Feature::NativeTlsChecks,
    Feature::NetworkSettings,
    Feature::OwnNetworks,
    Feature::ScriptChecks,
    Feature::Templates,
    Feature::Vault,
    Feature::VolumeMounts,
];

/// Refuses what no node can run, since an update would take a healthy copy down for it.
pub(crate) struct Runnable(pub(crate) Abilities);

/// What an agent can do with the drivers and hooks that have been `added`.
pub(crate) fn abilities(added: Abilities) -> Abilities {
    BUILT_IN.into_iter().fold(added, Abilities::feature)
}

impl Admission for Runnable {
    fn admit(&self, job: &mut Job, _: &State) -> Vec<Diagnostic> {
        [self.0.check(job), TemplateLint.check(job)].concat()
    }

    /// A stored job can still be scaled and launched, whichever release has accepted it.
    fn review(&self, job: &Job, _: &State) -> Vec<Diagnostic> {
        self.0.lacking(job)
    }
}

/// What holds for a job on any cluster, whatever its nodes can do.
pub(crate) struct DriverConfigs(pub(crate) Abilities);

impl Lint for DriverConfigs {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        self.0.driver_problems(job).into_iter().filter(Diagnostic::is_error).collect()
    }
}
