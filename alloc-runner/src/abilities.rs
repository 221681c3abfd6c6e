//! The drivers and features that nodes support, and the lint that refuses jobs which need others.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::job::{Feature, Job, Opaque, Task};
use drover_model::{Diagnostic, FieldPath, Lint};

use crate::{DriverError, RawExec};

type ConfigRule = fn(&Opaque) -> Result<(), DriverError>;

/// A [`Lint`] that refuses the drivers and [`Feature`]s which nodes lack, and a wrong `config`.
///
/// The default knows `raw_exec` and no feature. Whoever adds a driver or a hook says so here.
///
/// ```
/// use drover_alloc_runner::Abilities;
/// use drover_model::{Lint, testing};
///
/// let job = testing::service_job("shop").task(|task| task.driver = "wasm".into()).build();
/// assert_eq!(Abilities::default().check(&job).len(), 1);
/// assert_eq!(Abilities::default().driver("wasm", |_config| Ok(())).check(&job), []);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Abilities {
    drivers: BTreeMap<String, ConfigRule>,
    features: BTreeSet<Feature>,
}

impl Default for Abilities {
    fn default() -> Self {
        Self { drivers: BTreeMap::new(), features: BTreeSet::new() }
            .driver("raw_exec", RawExec::validate)
    }
}

impl Abilities {
    /// Accepts the tasks of the driver `name` whose `config` passes `validate`.
    pub fn driver(mut self, name: &str, validate: ConfigRule) -> Self {
        self.drivers.insert(name.to_owned(), validate);
        self
    }

    /// Accepts the jobs that use `feature`.
    pub fn feature(mut self, feature: Feature) -> Self {
        self.features.insert(feature);
        self
    }

    /// The features that it accepts.
    pub fn features(&self) -> impl Iterator<Item = Feature> {
        self.features.iter().copied()
    }

    fn check_driver(&self, task: &Task, at: &FieldPath) -> Option<Diagnostic> {
        if let Some(validate) = self.drivers.get(&task.driver) {
            let error = validate(&task.config).err()?;
            let at = match &error {
                DriverError::Setting { at: within, .. } => at.field("Config").join(within),
                _ => at.field("Config"),
            };
            return Some(Diagnostic::error(error.to_string()).at(at));
        }
        let known: Vec<_> = self.drivers.keys().map(String::as_str).collect();
        // The model has already asked for a driver that is missing.
        (!task.driver.is_empty()).then(|| {
            Diagnostic::warning(format!(
                "driver {:?} is not built in, so the task waits for a node that has it",
                task.driver
            ))
            .help(format!("use one of: {}", known.join(", ")))
            .suggest(&task.driver, known)
            .at(at.field("Driver"))
        })
    }

    /// An error for each [`Feature`] that the job uses and nodes lack. Such a job must not run.
    pub fn lacking(&self, job: &Job) -> Vec<Diagnostic> {
        let groups = FieldPath::root().field("TaskGroups");
        let uses = job.groups.iter().zip(0..).flat_map(|(it, at)| it.features(&groups.item(at)));
        let lacking = uses.filter(|(feature, _)| !self.features.contains(feature));
        lacking
            .map(|(what, at)| Diagnostic::error(format!("{what} is not supported")).at(at))
            .collect()
    }

    /// An error for each wrong `config`, and a warning for each driver that is not known here.
    pub fn driver_problems(&self, job: &Job) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for (position, group) in job.groups.iter().enumerate() {
            let tasks = FieldPath::root().field("TaskGroups").item(position).field("Tasks");
            for (position, task) in group.tasks.iter().enumerate() {
                let at = tasks.item(position);
                found.extend(self.check_driver(task, &at));
                if task.driver == "raw_exec"
                    && let Err(error) = RawExec::check_dns(group, task)
                {
                    found.push(Diagnostic::error(error.to_string()).at(at.field("Driver")));
                }
            }
        }
        found
    }
}

impl Lint for Abilities {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        [self.driver_problems(job), self.lacking(job)].concat()
    }
}
