//! The references in a service's name, resolved as its node will resolve them.
//!
//! A server needs the name for an identity and for a gateway's entry, and takes no node's word for it.

use drover_model::job::{Group, Task};
use drover_model::{Allocation, Job, Node};

/// A longer value cannot be part of a service name.
const LONGEST_VALUE: usize = 255;
/// A name may refer to an `env`, and that to a `meta`.
const DEEPEST: u8 = 2;

/// What a server knows of the variables of a group or a task.
pub(crate) struct Variables<'a> {
    job: &'a Job,
    group: &'a Group,
    alloc: Option<&'a Allocation>,
    task: Option<&'a Task>,
    node: Option<&'a Node>,
}

impl<'a> Variables<'a> {
    /// The variables that are the same for all of the group's allocations.
    pub(crate) fn of_group(job: &'a Job, group: &'a Group) -> Self {
        Self { job, group, alloc: None, task: None, node: None }
    }

    pub(crate) fn of_alloc(
        alloc: &'a Allocation,
        task: Option<&'a Task>,
        node: Option<&'a Node>,
    ) -> Self {
        Self { job: alloc.job(), group: alloc.group(), alloc: Some(alloc), task, node }
    }

    /// A reference that is not known here stays as it is.
    pub(crate) fn resolve(&self, name: &str) -> String {
        self.expand(name, 0).unwrap_or_else(|| name.to_owned())
    }

    fn expand(&self, text: &str, depth: u8) -> Option<String> {
        if text.len() > LONGEST_VALUE || depth > DEEPEST {
            return None;
        }
        let mut parts = text.split("${");
        let mut done = parts.next()?.to_owned();
        for part in parts {
            let split = part.split_once('}');
            match split.and_then(|(name, rest)| Some((self.lookup(name.trim(), depth)?, rest))) {
                Some((value, rest)) => done.extend([value.as_str(), rest]),
                None => done.extend(["${", part]),
            }
            if done.len() > LONGEST_VALUE {
                return None;
            }
        }
        Some(done)
    }

    fn lookup(&self, reference: &str, depth: u8) -> Option<String> {
        let quoted = reference.strip_prefix("env[\"").and_then(|rest| rest.strip_suffix("\"]"));
        let name = quoted.or(reference.strip_prefix("env.")).unwrap_or(reference);
        let declared = self.task.and_then(|task| task.env.get(name)).filter(|_| depth == 0);
        if let Some(value) = declared.or_else(|| self.meta(name.strip_prefix("NOMAD_META_")?)) {
            return self.expand(value, depth + 1);
        }
        Some(match name {
            "NOMAD_JOB_ID" => self.job.id.to_string(),
            "NOMAD_JOB_NAME" => self.job.name.clone(),
            "NOMAD_JOB_PARENT_ID" => {
                Some(self.job.parent_id.to_string()).filter(|id| !id.is_empty())?
            }
            "NOMAD_GROUP_NAME" => self.group.name.clone(),
            "NOMAD_NAMESPACE" => self.job.namespace.to_string(),
            "NOMAD_REGION" | "node.region" => self.job.region.clone(),
            "NOMAD_TASK_NAME" => self.task?.name.clone(),
            "NOMAD_ALLOC_ID" => self.alloc?.id.to_string(),
            "NOMAD_SHORT_ALLOC_ID" => self.alloc?.id.short().to_string(),
            "NOMAD_ALLOC_INDEX" => self.alloc?.index.to_string(),
            "NOMAD_DC" => self.node?.datacenter.clone(),
            _ => match self.port(name) {
                Some(port) => port.to_string(),
                None => self.node?.lookup(name)?.into_owned(),
            },
        })
    }

    /// A task has each key as it is written, and in capitals.
    fn meta(&self, key: &str) -> Option<&'a String> {
        let own = self.task.map(|task| &task.meta);
        own.into_iter().chain([&self.group.meta, &self.job.meta]).find_map(|meta| {
            // Admission asks for every group, which is too often to go through all keys.
            let mut all = meta.iter().take_while(|_| self.alloc.is_some());
            let mixed =
                || all.find(|(known, _)| known.to_uppercase() == key).map(|(_, value)| value);
            meta.get(key).or_else(|| meta.get(&key.to_lowercase())).or_else(mixed)
        })
    }

    fn port(&self, name: &str) -> Option<u16> {
        let outer = name.strip_prefix("NOMAD_HOST_PORT_");
        let label = outer.or(name.strip_prefix("NOMAD_PORT_"))?;
        let task = self.task.map(|task| task.name.as_str());
        let port = self.alloc?.ports.iter().find(|port| {
            (port.label == label || port.label.replace('-', "_") == label)
                && port.task.as_deref().is_none_or(|owner| Some(owner.as_str()) == task)
        })?;
        Some(if outer.is_some() { port.value } else { port.inner() })
    }
}
