//! The checks of a job that need the cluster's state.

use drover_model::acl::{Capability, Rights, Scope};
use drover_model::job::{Constraint, Task};
use drover_model::{Diagnostic, FieldPath, Job};
use drover_state::State;

use crate::ServerConfig;

pub(crate) fn tasks(job: &Job) -> impl Iterator<Item = (FieldPath, &Task)> {
    job.groups.iter().enumerate().flat_map(|(position, group)| {
        let tasks = FieldPath::root().field("TaskGroups").item(position).field("Tasks");
        group.tasks.iter().enumerate().map(move |(position, task)| (tasks.item(position), task))
    })
}

/// Checks that the job's namespace and pool exist, and that the namespace allows what it uses.
pub(super) fn scope(job: &Job, state: &State, rights: &Rights) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let root = FieldPath::root();
    if state.node_pool(&job.node_pool).is_none() {
        let error = Diagnostic::error(format!("node pool {:?} not found", job.node_pool))
            .at(root.field("NodePool"));
        let visible = state
            .node_pools()
            .filter(|pool| rights.allows(&Scope::NodePool(pool.name.clone()), Capability::Read));
        found.push(error.suggest(&job.node_pool, visible.map(|pool| pool.name.as_str())));
    }
    let name = job.namespace.as_str();
    let Some(namespace) = state.namespace(&job.namespace) else {
        let error =
            Diagnostic::error(format!("namespace {name:?} not found")).at(root.field("Namespace"));
        let visible = state.namespaces().filter(|known| rights.sees_namespace(&known.name));
        found.push(error.suggest(name, visible.map(|known| known.name.as_str())));
        return found;
    };
    let Some(allowed) = &namespace.capabilities else { return found };
    for (path, task) in tasks(job).filter(|(_, task)| !allowed.allows_driver(&task.driver)) {
        found.push(
            Diagnostic::error(format!(
                "namespace {name:?} does not allow the driver {:?}",
                task.driver
            ))
            .at(path.field("Driver")),
        );
    }
    for (position, group) in job.groups.iter().enumerate() {
        let modes = group
            .networks
            .iter()
            .map(|network| if network.is_host() { "host" } else { &network.mode });
        for mode in modes.filter(|mode| !allowed.allows_network_mode(mode)) {
            let path = root.field("TaskGroups").item(position).field("Networks");
            found.push(
                Diagnostic::error(format!(
                    "namespace {name:?} does not allow the network mode {mode:?}"
                ))
                .at(path),
            );
        }
    }
    found
}

/// The error for a job that asks for `count` allocations, if the operator allows fewer.
pub(super) fn too_many(config: &ServerConfig, count: u64) -> Option<Diagnostic> {
    let limit = config.max_job_count.filter(|&limit| count > limit)?;
    Some(Diagnostic::error(format!(
        "the job's `count`s ask for {count} allocations; the limit is {limit} (`server.job_max_count`)"
    )))
}

/// An error for each count or priority that admission has lowered from `job` to `capped`.
pub(super) fn over_caps(job: &Job, capped: &Job) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    if capped.priority < job.priority {
        let message = format!("the servers allow a priority of at most {}", capped.priority);
        found.push(Diagnostic::error(message).at(FieldPath::root().field("Priority")));
    }
    for (position, group) in job.groups.iter().enumerate() {
        if let Some(allowed) = capped.group(&group.name).filter(|other| other.count < group.count) {
            let message = format!("the servers allow a count of at most {}", allowed.count);
            let path = FieldPath::root().field("TaskGroups").item(position).field("Count");
            found.push(Diagnostic::error(message).at(path));
        }
    }
    found
}

pub(super) fn memory_max(job: &Job, state: &State) -> Vec<Diagnostic> {
    let is_ignored = |task: &Task| {
        task.resources.memory_max_mb != 0 && !state.scheduler_config().memory_oversubscription
    };
    let warn = |(path, task): (FieldPath, &Task)| {
        Diagnostic::warning(format!(
            "task {:?} is not granted its `memory_max`: memory oversubscription is off",
            task.name
        ))
        .at(path.field("Resources").field("MemoryMaxMB"))
        .help("switch it on with `operator scheduler set-config -memory-oversubscription=true`")
    };
    tasks(job).filter(|(_, task)| is_ignored(task)).map(warn).collect()
}

/// Adds a constraint, unless it is there.
pub(crate) fn require(
    constraints: &mut Vec<Constraint>,
    attribute: &str,
    operator: &str,
    value: &str,
) {
    let wanted = serde_json::from_value(
        serde_json::json!({ "LTarget": attribute, "Operand": operator, "RTarget": value }),
    );
    constraints.extend(wanted.ok().filter(|wanted| !constraints.contains(wanted)));
}

/// Constrains a group with its own network to the nodes that support that network mode.
pub(super) fn network_modes(job: &mut Job) {
    for group in &mut job.groups {
        for network in group.networks.iter().filter(|network| !network.is_host()) {
            require(
                &mut group.constraints,
                &format!("${{attr.network.{}}}", network.mode),
                "=",
                "true",
            );
        }
    }
}
