//! Whether a new version of a group can take over a running allocation.

use super::{Group, Job, Task};

/// What a new version means for the allocations of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UpdateKind {
    /// They keep running and take on the new version.
    InPlace,
    /// They are replaced.
    #[non_exhaustive]
    Destructive {
        /// The first setting that forces it, such as `task "web": env`.
        field: String,
    },
}

/// The name of the first of the listed fields in which `$old` and `$new` differ.
macro_rules! first_difference {
    ($old:expr, $new:expr, $($name:literal => $($field:ident).+,)+) => {
        $(if $old.$($field).+ != $new.$($field).+ { Some($name) } else)+ { None }
    };
}

impl UpdateKind {
    /// Compares one group of an old and a new version of a job.
    pub fn between(old: (&Job, &Group), new: (&Job, &Group)) -> Self {
        destructive_field(old, new).map_or(Self::InPlace, |field| Self::Destructive { field })
    }
}

fn destructive_field(
    (old_job, old): (&Job, &Group),
    (new_job, new): (&Job, &Group),
) -> Option<String> {
    let of_job = first_difference!(old_job, new_job, "consul_namespace" => consul_namespace,);
    let of_group = first_difference!(old, new,
        "network" => networks,
        "ephemeral_disk" => ephemeral_disk,
        "volume" => volumes,
        "consul" => consul,
    );
    if let Some(field) = of_job.or(of_group) {
        return Some(field.to_owned());
    }
    if let Some(removed) = old.tasks.iter().find(|task| new.task(&task.name).is_none()) {
        return Some(format!("task {:?} is removed", removed.name));
    }
    new.tasks.iter().find_map(|task| {
        let Some(before) = old.task(&task.name) else {
            return Some(format!("task {:?} is added", task.name));
        };
        let meta_differs = old_job.meta_of(old, before) != new_job.meta_of(new, task);
        let field = task_field(before, task).or(meta_differs.then_some("meta"))?;
        Some(format!("task {:?}: {field}", task.name))
    })
}

/// What a running task has already been given, and so cannot take on.
fn task_field(old: &Task, new: &Task) -> Option<&'static str> {
    first_difference!(old, new,
        "driver" => driver,
        "config" => config,
        "user" => user,
        "env" => env,
        "resources" => resources,
        "artifact" => artifacts,
        "template" => templates,
        "volume_mount" => volume_mounts,
        "lifecycle" => lifecycle,
        "vault" => vault,
        "consul" => consul,
        "identity" => identities,
        "secret" => secrets,
        "csi_plugin" => csi_plugin,
        "logs.disabled" => logs.disabled,
        "restart.render_templates" => restart.render_templates,
    )
    .or_else(|| {
        let [old, new] = [old, new].map(|task| task.identity.clone()?.shortened());
        (old != new).then_some("identity")
    })
}

impl Job {
    /// The `meta` that `task` sees: its own over its group's over the job's.
    fn meta_of<'a>(
        &'a self,
        group: &'a Group,
        task: &'a Task,
    ) -> std::collections::BTreeMap<&'a str, &'a str> {
        let layers = self.meta.iter().chain(&group.meta).chain(&task.meta);
        layers.map(|(key, value)| (key.as_str(), value.as_str())).collect()
    }
}
