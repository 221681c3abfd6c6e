//! Port labels that their group does not define.

use std::collections::BTreeSet;

use drover_model::job::{CheckType, Service, Task};
use drover_model::{Diagnostic, FieldPath, Job, Lint, Severity};

use super::{MOST_FOUND, group_path, task_path};

/// Refuses a service, a check or Docker's `ports` that names a port which its group lacks.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortLabels;

impl Lint for PortLabels {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for (in_job, group) in job.groups.iter().enumerate() {
            let defined = group.ports().map(|(_, port)| port.label.as_str());
            let mut ports = Ports {
                labels: defined.chain(group.tasks.iter().flat_map(mapped_labels)).collect(),
                found: &mut found,
            };
            ports.services(&group.services, || group_path(in_job));
            // Docker does not look at `ports` where the group has none of its own.
            let has_ports = group.networks.iter().any(|network| network.ports().next().is_some());
            let severity = if has_ports { Severity::Error } else { Severity::Warning };
            for (in_group, task) in group.tasks.iter().enumerate() {
                ports.services(&task.services, || task_path(in_job, in_group));
                let listed = task
                    .config
                    .get("ports")
                    .and_then(|list| list.as_array())
                    .filter(|_| task.driver == "docker");
                for (position, label) in listed.into_iter().flatten().enumerate() {
                    let path = || {
                        task_path(in_job, in_group).field("Config").field("ports").item(position)
                    };
                    ports.require(label.as_str().unwrap_or_default(), severity, path);
                }
            }
        }
        found
    }
}

/// The labels of a driver's `port_map`, which a service can use with `address_mode = "driver"`.
pub(super) fn mapped_labels(task: &Task) -> impl Iterator<Item = &str> {
    let maps = task
        .config
        .get("port_map")
        .map(|maps| maps.as_array().map_or(std::slice::from_ref(maps), Vec::as_slice));
    maps.into_iter()
        .flatten()
        .filter_map(|map| map.as_object())
        .flat_map(|map| map.keys().map(String::as_str))
}

struct Ports<'a> {
    labels: BTreeSet<&'a str>,
    found: &'a mut Vec<Diagnostic>,
}

impl Ports<'_> {
    fn services(&mut self, services: &[Service], owner: impl Fn() -> FieldPath) {
        for (position, service) in services.iter().enumerate() {
            let path = || owner().field("Services").item(position);
            self.require(&service.port, Severity::Error, || path().field("PortLabel"));
            for (position, check) in service
                .checks
                .iter()
                .enumerate()
                .filter(|(_, check)| check.kind != Some(CheckType::Script))
            {
                self.require(&check.port, Severity::Error, || {
                    path().field("Checks").item(position).field("PortLabel")
                });
            }
        }
    }

    fn require(&mut self, label: &str, severity: Severity, path: impl FnOnce() -> FieldPath) {
        // The server adds the mesh's ports, and a reference is known only on the node.
        let comes_later = label.starts_with("connect-") || label.contains("${");
        if label.is_empty()
            || comes_later
            || label.parse::<u16>().is_ok()
            || self.labels.contains(label)
            || self.found.len() >= MOST_FOUND
        {
            return;
        }
        let mut problem = Diagnostic::error(format!("the group has no port {label:?}")).at(path());
        problem.severity = severity;
        problem = problem.help(format!("add `port {label:?} {{}}` to its `network`"));
        self.found.push(problem.suggest(label, self.labels.iter().copied().take(200)));
    }
}
