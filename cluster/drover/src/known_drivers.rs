//! Refuses a task whose driver the cluster's only node cannot run.

use std::collections::BTreeSet;

use drover_model::{Diagnostic, FieldPath, Job};
use drover_server::Admission;
use drover_state::State;

/// Elsewhere such a task waits for another node, but none will ever join here.
pub(crate) struct KnownDrivers(pub(crate) BTreeSet<String>);

impl KnownDrivers {
    fn problem(&self, driver: &str, state: &State) -> Option<String> {
        if !self.0.contains(driver) {
            return Some(format!("this cluster has no driver {driver:?}; it has {:?}", self.0));
        }
        // A controller may register a job before the node is there.
        let status = state.nodes(..).find_map(|node| node.drivers.get(driver))?;
        (!status.healthy).then(|| format!("driver {driver:?} cannot run: {}", status.description))
    }
}

impl Admission for KnownDrivers {
    fn admit(&self, job: &mut Job, state: &State) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for (position, group) in job.groups.iter().enumerate() {
            let tasks = FieldPath::root().field("TaskGroups").item(position).field("Tasks");
            found.extend(group.tasks.iter().enumerate().filter_map(|(position, task)| {
                let problem = self.problem(&task.driver, state)?;
                Some(Diagnostic::error(problem).at(tasks.item(position).field("Driver")))
            }));
        }
        found
    }

    /// A driver that is away for a moment must not cost a periodic job its launch.
    fn review(&self, _: &Job, _: &State) -> Vec<Diagnostic> {
        Vec::new()
    }
}
