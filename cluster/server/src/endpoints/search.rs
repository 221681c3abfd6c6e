//! Finding records by the start of an id or by part of a name.

use std::collections::BTreeMap;

use drover_model::{AllocId, DeploymentId, EvalId, Job, NodeId};
use drover_rpc::CallError;
use drover_rpc::calls::{FuzzySearch, Listing, Match, Search};
use drover_state::{State, Topic};

use super::listing::is_within;
use crate::pipeline::Endpoints;

const KINDS: [&str; 7] =
    ["jobs", "evals", "allocs", "nodes", "deployment", "namespaces", "node_pools"];

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.read(
        |_| Topic::Jobs,
        |state, Search { listing, kind, .. }| {
            Ok(kinds(&kind)?
                .map(|kind| {
                    (
                        kind.to_owned(),
                        by_prefix(state, &listing, kind).take(limit(&listing)).collect(),
                    )
                })
                .collect())
        },
    );
    endpoints.read(
        |_| Topic::Jobs,
        |state, FuzzySearch { listing, kind, .. }| {
            let mut found = Found { text: listing.prefix.to_lowercase(), matches: BTreeMap::new() };
            kinds(&kind)?.for_each(|kind| found.look_in(state, &listing, kind));
            let best = |(kind, mut matches): (&str, Vec<(usize, Match)>)| {
                matches.sort_by(|(a, this), (b, that)| {
                    (a, this.name.len(), &this.name).cmp(&(b, that.name.len(), &that.name))
                });
                (
                    kind.to_owned(),
                    matches.into_iter().map(|(_, found)| found).take(limit(&listing)).collect(),
                )
            };
            Ok(found.matches.into_iter().map(best).collect())
        },
    );
}

fn limit(listing: &Listing) -> usize {
    listing.limit.unwrap_or(usize::MAX)
}

fn kinds(wanted: &str) -> Result<impl Iterator<Item = &'static str>, CallError> {
    if wanted != "all" && !KINDS.contains(&wanted) {
        return Err(CallError::invalid(format!(
            "cannot search {wanted:?}; the contexts are all, {}",
            KINDS.join(", ")
        )));
    }
    Ok(KINDS.into_iter().filter(move |&kind| wanted == "all" || wanted == kind))
}

fn by_prefix<'a>(
    state: &'a State,
    listing: &'a Listing,
    kind: &str,
) -> Box<dyn Iterator<Item = String> + 'a> {
    let prefix = listing.prefix.as_str();
    match kind {
        "jobs" => {
            let namespaces =
                state.namespaces().filter(|namespace| is_within(listing, &namespace.name));
            Box::new(
                namespaces
                    .flat_map(move |namespace| state.jobs_in(&namespace.name, prefix))
                    .map(|record| record.job().id.to_string()),
            )
        }
        "evals" => {
            let evals = EvalId::starting_with(prefix).into_iter().flat_map(|ids| state.evals(ids));
            Box::new(
                evals
                    .filter(|eval| is_within(listing, &eval.job.namespace))
                    .map(|eval| eval.id.to_string()),
            )
        }
        "allocs" => {
            let allocs =
                AllocId::starting_with(prefix).into_iter().flat_map(|ids| state.allocs(ids));
            Box::new(
                allocs
                    .filter(|alloc| is_within(listing, &alloc.job().namespace))
                    .map(|alloc| alloc.id.to_string()),
            )
        }
        "deployment" => {
            let deployments = DeploymentId::starting_with(prefix)
                .into_iter()
                .flat_map(|ids| state.deployments(ids));
            Box::new(
                deployments
                    .filter(|found| is_within(listing, &found.job.namespace))
                    .map(|found| found.id.to_string()),
            )
        }
        "nodes" => Box::new(
            NodeId::starting_with(prefix)
                .into_iter()
                .flat_map(|ids| state.nodes(ids))
                .map(|node| node.id.to_string()),
        ),
        "namespaces" => Box::new(
            state
                .namespaces()
                .map(|found| found.name.to_string())
                .filter(move |name| name.starts_with(prefix)),
        ),
        _ => Box::new(
            state
                .node_pools()
                .map(|pool| pool.name.clone())
                .filter(move |name| name.starts_with(prefix)),
        ),
    }
}

/// The matches of each kind, with how far into its name each begins.
struct Found {
    text: String,
    matches: BTreeMap<&'static str, Vec<(usize, Match)>>,
}

impl Found {
    fn offer(&mut self, kind: &'static str, name: &str, scope: &[&dyn ToString]) {
        if let Some(position) = name.to_lowercase().find(&self.text) {
            let mut found = Match::default();
            (found.name, found.scope) =
                (name.to_owned(), scope.iter().map(|part| part.to_string()).collect());
            self.matches.entry(kind).or_default().push((position, found));
        }
    }

    fn look_in(&mut self, state: &State, listing: &Listing, kind: &'static str) {
        self.matches.entry(kind).or_default();
        match kind {
            "jobs" => state
                .jobs(..)
                .map(|record| record.job())
                .filter(|job| is_within(listing, &job.namespace))
                .for_each(|job| self.look_in_job(job)),
            "allocs" => {
                for alloc in
                    state.allocs(..).filter(|alloc| is_within(listing, &alloc.job().namespace))
                {
                    self.offer(kind, &alloc.name(), &[&alloc.job().namespace, &alloc.id]);
                }
            }
            "nodes" => state.nodes(..).for_each(|node| self.offer(kind, &node.name, &[&node.id])),
            "namespaces" => {
                state.namespaces().for_each(|found| self.offer(kind, found.name.as_str(), &[]))
            }
            "node_pools" => state.node_pools().for_each(|pool| self.offer(kind, &pool.name, &[])),
            // These have no names.
            _ => by_prefix(state, listing, kind)
                .take(limit(listing))
                .for_each(|id| self.offer(kind, &id, &[])),
        }
    }

    fn look_in_job(&mut self, job: &Job) {
        self.offer("jobs", &job.name, &[&job.namespace, &job.id]);
        for group in &job.groups {
            let scope: [&dyn ToString; 3] = [&job.namespace, &job.id, &group.name];
            self.offer("groups", &group.name, &scope[..2]);
            group.services.iter().for_each(|service| self.offer("services", &service.name, &scope));
            for task in &group.tasks {
                self.offer("tasks", &task.name, &scope);
                let scope = [scope[0], scope[1], scope[2], &task.name];
                task.services
                    .iter()
                    .for_each(|service| self.offer("services", &service.name, &scope));
                for (kind, key) in [("images", "image"), ("commands", "command")] {
                    task.config
                        .get(key)
                        .and_then(|value| value.as_str())
                        .into_iter()
                        .for_each(|name| self.offer(kind, name, &scope));
                }
            }
        }
    }
}
