//! The settings with which job files are read.

use std::sync::Arc;

use drover_model::{Diagnostic, Lint, Submission};

use crate::lints::{DriverNames, PortLabels, PortVariables};
use crate::lower::lower_file;
use crate::source::Source;
use crate::spec::JobSpec;
use crate::variables::Inputs;
use crate::{Diagnostics, Files, Limits, NoFiles, Validated, limits, validate};

/// Reads job files. It does no I/O but through its [`Files`], and by default has none.
///
/// A variable takes its value from [`Parser::var`], or else the last [`Parser::var_file`] that
/// sets it, or else [`Parser::env`], or else its default.
#[derive(Clone)]
#[must_use]
pub struct Parser {
    inputs: Inputs,
    files: Arc<dyn Files>,
    drivers: DriverNames,
    lints: Vec<Arc<dyn Lint>>,
    limits: Limits,
}

impl std::fmt::Debug for Parser {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Parser").field("limits", &self.limits).finish_non_exhaustive()
    }
}

impl Default for Parser {
    fn default() -> Self {
        Self {
            inputs: Inputs::default(),
            files: Arc::new(NoFiles),
            drivers: DriverNames::default(),
            lints: Vec::new(),
            limits: Limits::default(),
        }
    }
}

impl Parser {
    /// A parser with no variables, no files, the built-in [`lints`](crate::lints) and the usual limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a variable, as `-var NAME=VALUE` does. A list or a map is written in HCL.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.inputs.arguments.insert(name.into(), value.into());
        self
    }

    /// Sets variables from a file's content, in HCL or JSON, as `-var-file` does.
    pub fn var_file(mut self, name: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        self.inputs.files.push((name.into(), content.into()));
        self
    }

    /// Sets variables from those of an environment that start with `NOMAD_VAR_`.
    pub fn env<K: AsRef<str>, V: Into<String>>(
        mut self,
        environment: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        for (name, value) in environment {
            if let Some(name) = name.as_ref().strip_prefix("NOMAD_VAR_") {
                self.inputs.environment.insert(name.to_owned(), value.into());
            }
        }
        self
    }

    /// Whether a value for a variable that the job does not declare is an error. It is by default.
    pub fn strict(mut self, strict: bool) -> Self {
        self.inputs.lenient = !strict;
        self
    }

    /// Sets the files that `file()` and related functions may read.
    pub fn files(self, files: impl Files + 'static) -> Self {
        Self { files: Arc::new(files), ..self }
    }

    /// Adds a rule to validation.
    ///
    /// To point at one line of a heredoc, a lint sets [`Diagnostic::line_in_field`].
    pub fn lint(mut self, lint: impl Lint + 'static) -> Self {
        self.lints.push(Arc::new(lint));
        self
    }

    /// Adds to the drivers whose names are known to be right.
    pub fn drivers(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { drivers: self.drivers.with(names), ..self }
    }

    /// The sizes past which a file is refused.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Reads a job in HCL or JSON without validating it. Diagnostics call the file `name`.
    pub fn parse(&self, name: &str, content: impl AsRef<[u8]>) -> Result<JobSpec, Diagnostics> {
        let spec = self.read(name, content.as_ref())?;
        if spec.found.iter().any(Diagnostic::is_error) {
            return Err(Diagnostics::new(
                spec.found.into_iter().filter(Diagnostic::is_error),
                spec.sources,
            ));
        }
        Ok(spec)
    }

    /// Fills in a job's defaults, validates it and runs the lints.
    pub fn validate(&self, spec: &JobSpec) -> Result<Validated, Diagnostics> {
        let built_in: [&dyn Lint; 3] = [&PortLabels, &PortVariables, &self.drivers];
        validate::validate(spec, built_in.into_iter().chain(self.lints.iter().map(|lint| &**lint)))
    }

    /// Parses and validates. Where parsing fails, what could be read is still validated.
    pub fn check(
        &self,
        name: &str,
        content: impl AsRef<[u8]>,
    ) -> Result<(JobSpec, Validated), Diagnostics> {
        let spec = self.read(name, content.as_ref())?;
        self.validate(&spec).map(|valid| (spec, valid))
    }

    /// As much of a job as can be read, if that is anything.
    fn read(&self, name: &str, content: &[u8]) -> Result<JobSpec, Diagnostics> {
        let source = Source::read(name, content, &self.limits)?;
        let mut sources = vec![source.clone()];
        if source.is_json() {
            return JobSpec::from_json(&source, &self.limits)
                .map_err(|problem| Diagnostics::new([problem.in_source(&source)], sources));
        }
        let (job, found) = limits::with_deep_stack(|| {
            lower_file(&source, &self.inputs, &*self.files, self.limits, &mut sources)
        });
        let Some(job) = job else { return Err(Diagnostics::new(found, sources)) };
        let mut submission = Submission {
            format: "hcl2".to_owned(),
            variable_flags: self.inputs.environment.clone(),
            ..Submission::default()
        };
        submission.variable_flags.extend(self.inputs.arguments.clone());
        Ok(JobSpec { json: job.json, places: Some(job.place), found, sources, submission })
    }
}
