//! References such as `${NOMAD_PORT_htp}` to ports that do not exist.

use std::collections::BTreeSet;

use drover_model::{Diagnostic, FieldPath, Job, Lint, nearest};
use serde_json::Value as Json;

use super::port_labels::mapped_labels;
use super::{MOST_FOUND, task_path};

const PREFIXES: [&str; 8] =
    ["PORT_", "IP_", "ADDR_", "HOST_PORT_", "HOST_IP_", "HOST_ADDR_", "ALLOC_PORT_", "ALLOC_ADDR_"];

/// Warns of `${NOMAD_PORT_label}` and similar variables, in a task's `config` or `env`, that name a
/// port which the group lacks.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortVariables;

impl Lint for PortVariables {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for (in_job, group) in job.groups.iter().enumerate() {
            let mut labels: BTreeSet<_> =
                group.tasks.iter().flat_map(mapped_labels).map(in_variable).collect();
            for (owner, port) in group.ports() {
                labels.insert(in_variable(&port.label));
                labels.extend(
                    owner.map(|task| in_variable(&format!("{:.256}_{}", task.name, port.label))),
                );
            }
            for (in_group, task) in group.tasks.iter().enumerate() {
                let mut search = Search { labels: &labels, own: &task.env, found: &mut found };
                for (name, text) in &task.env {
                    search.text(text, &|| task_path(in_job, in_group).field("Env").field(name));
                }
                for (name, value) in &task.config {
                    search.json(value, &|| task_path(in_job, in_group).field("Config").field(name));
                }
            }
        }
        found
    }
}

/// `label` as the name of an environment variable spells it.
fn in_variable(label: &str) -> String {
    label.replace(|next: char| !next.is_ascii_alphanumeric(), "_")
}

struct Search<'a> {
    labels: &'a BTreeSet<String>,
    own: &'a drover_model::job::Labels,
    found: &'a mut Vec<Diagnostic>,
}

impl Search<'_> {
    fn json(&mut self, value: &Json, path: &dyn Fn() -> FieldPath) {
        match value {
            Json::String(text) => self.text(text, path),
            Json::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(position, item)| self.json(item, &|| path().item(position))),
            Json::Object(fields) => {
                fields.iter().for_each(|(name, item)| self.json(item, &|| path().field(name)))
            }
            _ => {}
        }
    }

    fn text(&mut self, text: &str, path: &dyn Fn() -> FieldPath) {
        for (name, _) in text.split("${NOMAD_").skip(1).filter_map(|rest| rest.split_once('}')) {
            let Some((prefix, label)) =
                PREFIXES.iter().find_map(|prefix| Some((prefix, name.strip_prefix(prefix)?)))
            else {
                continue;
            };
            // With a `:` it is the shell's `${NAME:-default}`. The server adds the mesh's ports.
            let spelled = in_variable(label);
            let exists = self.labels.contains(&spelled)
                || spelled.starts_with("connect_")
                || self.own.contains_key(&format!("NOMAD_{name}"));
            if exists || label.contains(':') || self.found.len() >= MOST_FOUND {
                continue;
            }
            let mut problem = Diagnostic::warning(format!(
                "`${{NOMAD_{name}}}` will not be set: the group has no port {label:?}"
            ))
            .at(path());
            let meant = nearest(label, self.labels.iter().map(String::as_str).take(200));
            problem.help = meant.map(|meant| format!("did you mean `${{NOMAD_{prefix}{meant}}}`?"));
            self.found.push(problem);
        }
    }
}
