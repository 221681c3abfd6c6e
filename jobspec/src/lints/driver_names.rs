//! Driver names that are nearly right.

use drover_model::{Diagnostic, Job, Lint, nearest};

use super::task_path;

const WELL_KNOWN: [&str; 9] =
    ["docker", "exec", "exec2", "java", "podman", "qemu", "raw_exec", "virt", "containerd-driver"];

/// Warns of a driver, such as `raw-exec`, whose name is close to a known one. Any other name
/// passes, because a node may have drivers of its own.
#[derive(Clone, Debug, Default)]
pub(crate) struct DriverNames {
    more: Vec<String>,
}

impl DriverNames {
    /// Knows `names` too, besides Nomad's usual drivers.
    #[must_use]
    pub(crate) fn with(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.more.extend(names.into_iter().map(Into::into));
        self
    }
}

impl Lint for DriverNames {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        let known = || self.more.iter().map(String::as_str).chain(WELL_KNOWN);
        let mut found = Vec::new();
        for (in_job, group) in job.groups.iter().enumerate() {
            for (in_group, task) in group.tasks.iter().enumerate() {
                let name = task.driver.as_str();
                if !known().any(|known| known == name) && nearest(name, known()).is_some() {
                    let problem =
                        Diagnostic::warning(format!("no known driver is called {name:?}"));
                    found.push(
                        problem
                            .at(task_path(in_job, in_group).field("Driver"))
                            .suggest(name, known()),
                    );
                }
            }
        }
        found
    }
}
