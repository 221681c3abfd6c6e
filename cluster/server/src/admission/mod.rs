//! Job admission: the mutations and checks that run before a job is stored.
//!
//! A submitted job is mutated and checked. Any other new version, and any child job, derives from
//! an admitted job, so it is only checked. The log accepts neither without [`Admitted`].

mod auto_revert;
mod built_in;
mod commit;
mod connect;
mod references;

use std::sync::Arc;

use drover_model::acl::Rights;
use drover_model::{Diagnostic, Job, Lint, Severity};
use drover_rpc::CallError;
use drover_scheduler::ConstraintLint;
use drover_state::State;

pub(crate) use self::built_in::{require, tasks};
pub(crate) use self::commit::{Admitted, Admitter, Author, CommitError, RECORDED_REFUSALS};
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

    /// Checks a job derived from a stored one by a revert, a scale-up, a dispatch or a periodic
    /// launch. An error refuses it.
    ///
    /// That job was already mutated, so by default [`Self::admit`] runs on a throwaway copy. Its
    /// errors count, and so does any count or priority that it would lower. Override this if
    /// `admit` refuses its own additions, or must enforce another change.
    fn review(&self, job: &Job, state: &State) -> Vec<Diagnostic> {
        let mut copy = job.clone();
        let mut found = self.admit(&mut copy, state);
        found.extend(built_in::over_caps(job, &copy));
        found
    }
}

#[derive(Clone, Default)]
pub(crate) struct Admissions(Vec<Arc<dyn Admission>>);

impl Admissions {
    pub(crate) fn push(&mut self, admission: Arc<dyn Admission>) {
        self.0.push(admission);
    }

    /// The embedder's steps see the proxies of the mesh, and the checks see the job as it will be stored.
    fn admit(
        &self,
        config: &ServerConfig,
        job: &mut Job,
        state: &State,
        rights: &Rights,
    ) -> Vec<Diagnostic> {
        job.fill_defaults();
        let mut found = connect::admit(job);
        found.extend(self.0.iter().flat_map(|step| step.admit(job, state)));
        consul::admit(&config.consul, job);
        vault::admit(config, job);
        built_in::network_modes(job);
        job.fill_defaults();
        found.extend(check(config, job, state, rights));
        found.extend(references::custom_resources(job, state, rights));
        found.extend(references::other_jobs(job, state, rights));
        found.extend(references::dependencies(job, state, rights));
        found
    }

    /// Runs the checks of `admit` on a stored job, without mutating it again.
    fn review(
        &self,
        config: &ServerConfig,
        job: &Job,
        state: &State,
        rights: &Rights,
    ) -> Vec<Diagnostic> {
        let of_steps = self.0.iter().flat_map(|step| step.review(job, state));
        of_steps.chain(check(config, job, state, rights)).collect()
    }
}

/// All built-in checks. They suggest only names that `rights` let their reader see.
fn check(config: &ServerConfig, job: &Job, state: &State, rights: &Rights) -> Vec<Diagnostic> {
    let mut found = vault::check(config, job);
    found.extend(job.validate());
    found.extend(ScheduleLint.check(job));
    found.extend(ConstraintLint.check(job));
    found.extend(built_in::too_many(config, job.count()));
    found.extend(built_in::scope(job, state, rights));
    found.extend(built_in::memory_max(job, state));
    found
}

/// The warnings among `found`, or a refusal that gives all its errors.
pub(crate) fn only_warnings(found: Vec<Diagnostic>) -> Result<Vec<Diagnostic>, CallError> {
    let errors: Vec<String> =
        found.iter().filter(|found| found.is_error()).map(Diagnostic::to_string).collect();
    if errors.is_empty() { Ok(found) } else { Err(CallError::invalid(errors.join("\n"))) }
}

/// A lint whose errors count as warnings.
pub(crate) struct Warn<L>(pub(crate) L);

impl<L: Lint> Admission for Warn<L> {
    fn admit(&self, job: &mut Job, _: &State) -> Vec<Diagnostic> {
        let mut found = self.0.check(job);
        found.iter_mut().for_each(|diagnostic| diagnostic.severity = Severity::Warning);
        found
    }

    fn review(&self, _: &Job, _: &State) -> Vec<Diagnostic> {
        Vec::new()
    }
}
