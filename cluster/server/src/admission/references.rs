//! Warnings about names in a job that nothing in the cluster has. They may yet come, so only a circle is an error.
//!
//! Even the lack of a warning tells that a name exists, so only those who may read it are warned.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::acl::{Capability, Rights, Scope};
use drover_model::job::{JobAffinity, describe_circle};
use drover_model::{Diagnostic, FieldPath, Job, JobKey, NodePool};
use drover_state::State;

use super::tasks;

/// Each suggestion compares a name with all that are known, so both numbers are bounded.
const MOST_WARNINGS: usize = 16;
const MOST_CANDIDATES: usize = 2000;

/// Warns of each custom resource that neither the job's pool nor any node of it has.
pub(super) fn custom_resources(job: &Job, state: &State, rights: &Rights) -> Vec<Diagnostic> {
    let mut wanted = BTreeMap::new();
    for (path, task) in tasks(job) {
        for (name, _) in task.resources.custom.iter().filter(|(_, count)| **count > 0) {
            wanted.entry(name.as_str()).or_insert_with(|| path.clone());
        }
    }
    let is_in_reach = |pool: &str| job.node_pool == NodePool::ALL || job.node_pool == pool;
    let pools = || state.node_pools().filter(|pool| is_in_reach(&pool.name));
    let may_read = |scope| rights.allows(&scope, Capability::Read);
    if wanted.is_empty()
        || pools().next().is_none()
        || !may_read(Scope::Nodes)
        || !pools().all(|pool| may_read(Scope::NodePool(pool.name.clone())))
    {
        return Vec::new();
    }
    let nodes = state.nodes(..).filter(|node| is_in_reach(&node.pool));
    let of_pools = pools().flat_map(|pool| pool.custom_resources.keys());
    let mut known = BTreeSet::new();
    for name in of_pools.chain(nodes.flat_map(|node| node.custom_resources.keys())) {
        known.insert(name.as_str());
        wanted.remove(name.as_str());
        if wanted.is_empty() {
            break;
        }
    }
    let warn = |(name, task): (&str, FieldPath)| {
        Diagnostic::warning(format!(
            "neither node pool {:?} nor any of its nodes has the custom resource {name:?}",
            job.node_pool
        ))
        .at(task.field("Resources").field("Custom").field(name))
        .help("declare it in `custom_resources`, of a client or of the pool")
        .suggest(name, known.iter().copied().take(MOST_CANDIDATES))
    };
    wanted.into_iter().take(MOST_WARNINGS).map(warn).collect()
}

/// Warns of each `job_affinity` and `job_anti_affinity` whose job, group or attribute does not exist.
pub(super) fn other_jobs(job: &Job, state: &State, rights: &Rights) -> Vec<Diagnostic> {
    let rules = job.groups.iter().enumerate().flat_map(|(position, group)| {
        let kinds = [
            ("JobAffinities", "job_affinity", &group.job_affinities),
            ("JobAntiAffinities", "job_anti_affinity", &group.job_anti_affinities),
        ];
        kinds.into_iter().flat_map(move |(field, block, rules)| {
            rules.iter().enumerate().map(move |(item, rule)| {
                let group = FieldPath::root().field("TaskGroups").item(position);
                (block, rule, group.field(field).item(item))
            })
        })
    });
    let may_read = rights.in_namespace(&job.namespace, Capability::ReadJob);
    let checked = rules.filter(|(_, rule, _)| may_read || rule.target(job) == job.id.as_str());
    let reads_nodes = rights.allows(&Scope::Nodes, Capability::Read);
    let found = checked.flat_map(|(block, rule, at)| {
        let attribute = reads_nodes.then(|| unset_attribute(state, block, rule, &at)).flatten();
        missing(job, state, block, rule, &at).into_iter().chain(attribute)
    });
    found.take(MOST_WARNINGS).collect()
}

/// Refuses a circle of jobs, and warns of each `dependency` whose job does not exist.
pub(super) fn dependencies(job: &Job, state: &State, rights: &Rights) -> Vec<Diagnostic> {
    if !rights.in_namespace(&job.namespace, Capability::ReadJob) {
        return Vec::new();
    }
    let circle = state.dependency_circle(job);
    let circle = circle.map(|members| Diagnostic::error(describe_circle("jobs", &members)));
    let is_missing = |id: &&str| state.job(&JobKey::new(job.namespace.clone(), *id)).is_none();
    let warn = |id: &str| {
        let known = state.jobs_in(&job.namespace, "").take(MOST_CANDIDATES);
        Diagnostic::warning(format!("`dependency` names the job {id:?}, which does not exist yet"))
            .suggest(id, known.map(|record| record.job().id.as_str()))
    };
    let missing = BTreeSet::from_iter(job.awaited_jobs().filter(is_missing));
    circle.into_iter().chain(missing.into_iter().take(MOST_WARNINGS).map(warn)).collect()
}

/// Without the attribute, the rule would quietly be about single nodes.
fn unset_attribute(
    state: &State,
    block: &str,
    rule: &JobAffinity,
    at: &FieldPath,
) -> Option<Diagnostic> {
    let attribute = &rule.attribute;
    if attribute.is_empty() || state.nodes(..).any(|node| rule.domain(node).is_some()) {
        return None;
    }
    let node = state.nodes(..).next()?;
    let meta = node.meta.keys().map(|key| format!("${{meta.{key}}}"));
    let known =
        Vec::from_iter(meta.chain(node.attributes.keys().map(|key| format!("${{attr.{key}}}"))));
    let message =
        format!("no node has {attribute}, so for `{block}` each node is a place of its own");
    let warning = Diagnostic::warning(message).at(at.field("Attribute"));
    Some(warning.suggest(attribute, known.iter().take(MOST_CANDIDATES).map(String::as_str)))
}

fn missing(
    own: &Job,
    state: &State,
    block: &str,
    rule: &JobAffinity,
    at: &FieldPath,
) -> Option<Diagnostic> {
    let id = rule.target(own);
    let stored = || Some(state.job(&JobKey::new(own.namespace.clone(), id))?.job());
    let Some(target) = (id == own.id.as_str()).then_some(own).or_else(stored) else {
        let known = state.jobs_in(&own.namespace, "").take(MOST_CANDIDATES);
        let known =
            known.map(|record| record.job().id.as_str()).filter(|id| *id != own.id.as_str());
        let message = format!("`{block}` names the job {id:?}, which does not exist");
        return Some(Diagnostic::warning(message).at(at.field("Job")).suggest(id, known));
    };
    let name = &rule.group;
    (!name.is_empty() && target.group(name).is_none()).then(|| {
        let known = target.groups.iter().take(MOST_CANDIDATES).map(|group| group.name.as_str());
        Diagnostic::warning(format!("`{block}` names the group {name:?}, which job {id:?} lacks"))
            .at(at.field("Group"))
            .suggest(name, known)
    })
}
