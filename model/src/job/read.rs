//! From Nomad's job JSON to a [`Job`], with its defaults and inherited blocks filled in.

use serde_json::Value;

use super::check::Check;
use super::decode::{decode, field, is_zero};
use super::*;
use crate::block::Overlay;
use crate::{Diagnostic, FieldPath};

/// A job without errors.
#[derive(Clone, Debug)]
pub struct ValidJob {
    /// The job.
    pub job: Job,
    /// The job's validation warnings.
    pub warnings: Vec<Diagnostic>,
}

/// A job with at least one error.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub struct InvalidJob {
    /// All its errors and warnings.
    pub diagnostics: Vec<Diagnostic>,
}

impl Job {
    /// Reads and validates a job in Nomad's JSON form, without the `{"Job": ...}` around it.
    pub fn from_json(json: &Value) -> Result<ValidJob, InvalidJob> {
        let (job, mut diagnostics) = Self::decode(json);
        let mut invalid = job.validate();
        // A value that could not be read was replaced, and its stand-in is not the user's mistake.
        let unread: std::collections::BTreeSet<_> =
            diagnostics.iter().filter(|found| found.is_error()).map(|found| &found.path).collect();
        invalid
            .retain(|found| !unread.contains(&found.path) && !unread.contains(&FieldPath::root()));
        diagnostics.append(&mut invalid);
        if diagnostics.iter().any(Diagnostic::is_error) {
            return Err(InvalidJob { diagnostics });
        }
        Ok(ValidJob { job, warnings: diagnostics })
    }

    /// Reads as much of a job as can be read, without validating it.
    ///
    /// A value of the wrong kind gives an error and is left empty; an unknown field, a warning.
    pub fn decode(json: &Value) -> (Self, Vec<Diagnostic>) {
        let mut found = Vec::new();
        let mut job: Self = decode(json, &mut Check::root(&mut found));
        inherit(&mut job, Some(json));
        job.fill_defaults();
        (job, found)
    }

    /// Fills in the defaults that depend on other fields. Doing so again changes nothing.
    pub fn fill_defaults(&mut self) {
        if self.id.as_str().is_empty() {
            self.id = self.name.as_str().into();
        }
        if self.name.is_empty() {
            self.name = self.id.to_string();
        }
        if self.priority == 0 {
            self.priority = Self::default().priority;
        }
        if self.datacenters.is_empty() {
            self.datacenters = vec!["*".to_owned()];
        }
        for group in &mut self.groups {
            group.fill_defaults(&self.name);
        }
    }
}

/// A block as it was read, and the JSON that tells which of its fields were set.
type Layer<'a, T> = (Option<&'a T>, Option<&'a Value>);

/// `base` with what the outer and then the inner block set.
fn layered<T: Overlay>(mut base: T, layers: [Layer<'_, T>; 2]) -> T {
    for (block, json) in layers {
        if let Some(block) = block {
            base.overlay(block, |name| field(json, name).is_some());
        }
    }
    base
}

/// Like [`layered`], for a block that exists only where it is written or has a `usual` form.
fn optional<T: Overlay + Default>(usual: Option<T>, layers: [Layer<'_, T>; 2]) -> Option<T> {
    // Nomad prints a block of zeros for a batch job's `Update`, and takes that back as none.
    let written = layers.iter().any(|(_, json)| json.is_some_and(|json| !is_zero(json)));
    usual.or_else(|| written.then(T::default)).map(|base| layered(base, layers))
}

fn inherit(job: &mut Job, json: Option<&Value>) {
    let kind = job.kind;
    for (position, group) in job.groups.iter_mut().enumerate() {
        let group_json = field(json, "TaskGroups").and_then(|groups| groups.get(position));
        group.update = optional(
            Update::usual(kind),
            [
                (job.update.as_ref(), field(json, "Update")),
                (group.update.as_ref(), field(group_json, "Update")),
            ],
        );
        group.migrate = optional(
            Migrate::usual(kind),
            [
                (job.migrate.as_ref(), field(json, "Migrate")),
                (group.migrate.as_ref(), field(group_json, "Migrate")),
            ],
        );
        group.reschedule = optional(
            ReschedulePolicy::usual(kind),
            [
                (job.reschedule.as_ref(), field(json, "Reschedule")),
                (group.reschedule.as_ref(), field(group_json, "ReschedulePolicy")),
            ],
        );
        if let Some(scaling) = &mut group.scaling {
            match (field(group_json, "Count"), field(field(group_json, "Scaling"), "Min")) {
                (None, Some(_)) => group.count = scaling.min,
                (_, None) => scaling.min = group.count,
                _ => {}
            }
        }

        let group_restart = (Some(&group.restart), field(group_json, "RestartPolicy"));
        for (position, task) in group.tasks.iter_mut().enumerate() {
            let task_json = field(group_json, "Tasks").and_then(|tasks| tasks.get(position));
            let task_restart = (Some(&task.restart), field(task_json, "RestartPolicy"));
            task.restart = layered(RestartPolicy::usual(kind), [group_restart, task_restart]);
        }
        group.restart = layered(RestartPolicy::usual(kind), [group_restart, (None, None)]);
    }
    // The groups now hold all that these said, so two spellings of one job compare as equal.
    job.update =
        optional(Update::usual(kind), [(job.update.as_ref(), field(json, "Update")), (None, None)]);
    job.reschedule = None;
    job.migrate = None;
}
