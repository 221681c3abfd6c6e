//! What a job goes through on its way in.

mod built_in;
mod connect;

use std::sync::Arc;

use drover_model::{Diagnostic, Job, Lint, Severity};
use drover_scheduler::ConstraintLint;
use drover_state::State;

pub(crate) use self::built_in::{require, tasks, too_many};
pub(crate) use self::connect::plain;
use crate::{ScheduleLint, ServerConfig, consul, vault};

/// Changes or refuses a job on its way in. It also runs for `job plan` and `job validate`.
///
/// ```
/// # use drover_model::{Diagnostic, Job};
/// # use drover_server::{Admission, Server};
/// struct Owned;
/// impl Admission for Owned {
///     fn admit(&self, job: &mut Job, _: &drover_state::State) -> Vec<Diagnostic> {
///         let is_owned = job.meta.contains_key("team");
///         Vec::from_iter((!is_owned).then(|| Diagnostic::error("name a `team` in `meta`")))
///     }
/// }
/// let builder = Server::builder().admission(Owned);
/// ```
pub trait Admission: Send + Sync {
    /// An error refuses the job; a warning goes back with the answer.
    fn admit(&self, job: &mut Job, state: &State) -> Vec<Diagnostic>;
}

#[derive(Clone, Default)]
pub(crate) struct Admissions(Vec<Arc<dyn Admission>>);

impl Admissions {
    pub(crate) fn push(&mut self, admission: Arc<dyn Admission>) {
        self.0.push(admission);
    }

    /// The embedder's steps see the proxies of the mesh, and the checks see the job as it will be stored.
    pub(crate) fn run(
        &self,
        config: &ServerConfig,
        job: &mut Job,
        state: &State,
    ) -> Vec<Diagnostic> {
        job.fill_defaults();
        let mut found = connect::admit(job);
        found.extend(self.0.iter().flat_map(|step| step.admit(job, state)));
        consul::admit(&config.consul, job);
        found.extend(vault::admit(config, job));
        built_in::network_modes(job);
        job.fill_defaults();
        found.extend(job.validate());
        found.extend(ScheduleLint.check(job));
        found.extend(ConstraintLint.check(job));
        found.extend(too_many(config, job.count()));
        found.extend(built_in::scope(job, state));
        found.extend(built_in::memory_max(job, state));
        found
    }
}

/// A lint whose errors count as warnings.
pub(crate) struct Warn<L>(pub(crate) L);

impl<L: Lint> Admission for Warn<L> {
    fn admit(&self, job: &mut Job, _: &State) -> Vec<Diagnostic> {
        let mut found = self.0.check(job);
        found.iter_mut().for_each(|diagnostic| diagnostic.severity = Severity::Warning);
        found
    }
}
