//! Keeps out of the log the fields that a server of 0.1 would drop from its copy of the state.

use drover_model::job::Group;
use drover_model::{Diagnostic, FieldPath, Job, Node};
use drover_rpc::CallError;
use drover_state::Command;

use super::Feature;
use crate::log::Log;

const SINCE: [u64; 3] = [0, 2, 0];

/// A setting of a job, and whether a group uses it.
type Setting = (&'static str, fn(&Group) -> bool);

const OF_JOBS: [Setting; 5] = [
    ("`device`", |group| group.devices().next().is_some()),
    ("`share`", |group| group.devices().any(|(_, device)| device.share.is_some())),
    ("`custom`", |group| group.tasks.iter().any(|task| !task.resources.custom.is_empty())),
    ("`job_affinity`", |group| !group.job_affinities.is_empty()),
    ("`job_anti_affinity`", |group| !group.job_anti_affinities.is_empty()),
];

impl Log {
    fn supports_field(&self, is_used: bool, name: &'static str) -> Result<(), CallError> {
        if is_used { self.supports(&Feature::new(name, SINCE)) } else { Ok(()) }
    }

    /// An error for each setting of `job` that some server of the region is too old for.
    pub(crate) fn unsupported_in(&self, job: &Job) -> Vec<Diagnostic> {
        let refusal = |(name, is_used): Setting| {
            let position = job.groups.iter().position(is_used)?;
            let error = self.supports_field(true, name).err()?;
            let group = FieldPath::root().field("TaskGroups").item(position);
            Some(Diagnostic::error(error.to_string()).at(group))
        };
        let waits = self.supports_field(job.all_dependencies().next().is_some(), "`dependency`");
        let waits = waits.err().map(|error| Diagnostic::error(error.to_string()));
        OF_JOBS.into_iter().filter_map(refusal).chain(waits).collect()
    }

    /// Fails if `node` brings what some server is too old for.
    pub(crate) fn supports_node(&self, node: &Node) -> Result<(), CallError> {
        // A server that is down has no known version, which must not keep a known node out.
        let state = self.store.snapshot();
        let is_new =
            |has: fn(&Node) -> bool| has(node) && !state.node(node.id).is_some_and(|it| has(it));
        self.supports_field(is_new(|node| !node.devices.is_empty()), "a node with devices")?;
        let has_counts = is_new(|node| !node.custom_resources.is_empty());
        self.supports_field(has_counts, "a node with `custom_resources`")
    }

    /// Fails if `command` puts a record with what some server is too old for.
    pub(crate) fn supports_record(&self, command: &Command) -> Result<(), CallError> {
        match command {
            Command::PutNodePool(put) => {
                let has_counts = !put.pool.custom_resources.is_empty();
                self.supports_field(has_counts, "a node pool with `custom_resources`")
            }
            Command::PutPolicy(put) => {
                self.supports_field(!put.policy.quota_rules.is_empty(), "a policy with `quota`")
            }
            // A namespace can only name a quota that has passed here.
            Command::PutQuota(_) => self.supports_field(true, "a quota"),
            _ => Ok(()),
        }
    }
}
