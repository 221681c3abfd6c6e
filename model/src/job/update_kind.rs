//! Whether a new version of a group can take over a running allocation.

use super::{Group, Job, JobAffinity, LogConfig, RestartPolicy, Task};

/// What a new version means for the allocations of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpdateKind {
    /// The allocations keep running and are updated in place.
    InPlace,
    /// The allocations are replaced.
    Destructive {
        /// The first setting that forces it, such as `task "web": env`.
        field: String,
    },
}

/// The name of the first field that `replaces` lists and in which `$old` and `$new` differ.
///
/// Every field of the type must be in one of the lists, or this does not compile. Those in
/// `nested` are compared by the caller.
macro_rules! first_difference {
    (
        $type:ident, $old:expr, $new:expr,
        replaces { $($field:ident $name:literal),+ $(,)? }
        nested { $($nested:ident),* $(,)? }
        in_place { $($kept:ident),* $(,)? }
    ) => {{
        let $type { $($field,)+ $($nested: _,)* $($kept: _,)* } = $old;
        $(if *$field != $new.$field { Some($name) } else)+ { None }
    }};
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
    let of_job = first_difference! { Job, old_job, new_job,
        replaces { consul_namespace "consul_namespace" }
        nested { groups, meta }
        in_place {
            id, name, namespace, region, kind, priority, all_at_once, datacenters, node_pool,
            constraints, affinities, spreads, update, reschedule, migrate, multiregion, periodic,
            parameterized, parent_id, dispatched, dispatch_idempotency_token, payload, stop,
            vault_namespace, ui, dependencies,
        }
    };
    let of_group = first_difference! { Group, old, new,
        replaces {
            networks "network", ephemeral_disk "ephemeral_disk", volumes "volume", consul "consul",
        }
        nested { tasks, meta, job_affinities, job_anti_affinities }
        in_place {
            name, count, constraints, affinities, spreads, services, restart, reschedule, update,
            migrate, disconnect, stop_after_client_disconnect, max_client_disconnect,
            prevent_reschedule_on_lost, shutdown_delay, scaling, dependencies,
        }
    };
    // Only a placement is checked against the other jobs.
    let is_stricter = |old: &[JobAffinity], new: &[JobAffinity]| {
        new.iter().any(|rule| rule.is_hard() && !old.contains(rule))
    };
    let beside = is_stricter(&old.job_affinities, &new.job_affinities).then_some("job_affinity");
    let apart = is_stricter(&old.job_anti_affinities, &new.job_anti_affinities)
        .then_some("job_anti_affinity");
    if let Some(field) = of_job.or(of_group).or(beside).or(apart) {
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
    let own = first_difference! { Task, old, new,
        replaces {
            driver "driver", config "config", user "user", env "env", resources "resources",
            artifacts "artifact", templates "template", volume_mounts "volume_mount",
            lifecycle "lifecycle", vault "vault", consul "consul", identities "identity",
            secrets "secret", csi_plugin "csi_plugin",
        }
        nested { meta, logs, restart, identity }
        in_place {
            name, constraints, affinities, services, leader, kill_signal, kill_timeout,
            shutdown_delay, dispatch_payload, actions, scaling_policies, schedule, kind,
        }
    };
    let of_logs = first_difference! { LogConfig, &old.logs, new.logs,
        replaces { disabled "logs.disabled" }
        nested {}
        in_place { max_files, max_file_size_mb }
    };
    let of_restart = first_difference! { RestartPolicy, &old.restart, new.restart,
        replaces { render_templates "restart.render_templates" }
        nested {}
        in_place { attempts, interval, delay, mode }
    };
    own.or(of_logs).or(of_restart).or_else(|| {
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
