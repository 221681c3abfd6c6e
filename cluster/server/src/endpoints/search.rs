//! Finding records by the start of an id or by part of a name.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::acl::{Capability, Scope};
use drover_model::{AllocId, DeploymentId, EvalId, Job, Node, NodeId};
use drover_rpc::CallError;
use drover_rpc::calls::{FuzzySearch, Listing, Match, ScalingPolicy, Search};
use drover_state::{State, Topic};

use super::listing::Visible;
use super::managed;
use super::variables::listable;
use crate::pipeline::{Caller, Endpoints};

const KINDS: [&str; 9] = [
    "jobs",
    "evals",
    "allocs",
    "nodes",
    "deployment",
    "namespaces",
    "node_pools",
    "vars",
    "scaling_policy",
];

/// What one caller can search.
struct View<'a> {
    state: &'a State,
    listing: &'a Listing,
    caller: &'a Caller,
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.watch(
        |_| Topic::Jobs,
        |state, Search { listing, kind, .. }, caller| {
            let view = View { state, listing: &listing, caller };
            Ok(kinds(&kind)?
                .map(|kind| (kind.to_owned(), view.by_prefix(kind).take(limit(&listing)).collect()))
                .collect())
        },
    );
    endpoints.watch(
        |_| Topic::Jobs,
        |state, FuzzySearch { listing, kind, .. }, caller| {
            let mut found = Found { text: listing.prefix.to_lowercase(), matches: BTreeMap::new() };
            kinds(&kind)?
                .for_each(|kind| found.look_in(&View { state, listing: &listing, caller }, kind));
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

impl<'a> View<'a> {
    fn visible(&self, capability: Capability) -> Visible {
        Visible::to(self.state, self.listing.namespace.as_ref(), self.caller, capability)
    }

    fn nodes(&self, prefix: &str) -> impl Iterator<Item = &'a Arc<Node>> + use<'a> {
        let state = self.state;
        let is_allowed = self.caller.rights.allows(&Scope::Nodes, Capability::Read);
        NodeId::starting_with(prefix)
            .ok()
            .filter(|_| is_allowed)
            .into_iter()
            .flat_map(|ids| state.nodes(ids))
    }

    /// The records that are known by a name.
    fn names(&self, kind: &str) -> Vec<String> {
        let Self { state, caller, .. } = *self;
        match kind {
            "namespaces" => state
                .namespaces()
                .filter(|found| caller.rights.sees_namespace(&found.name))
                .map(|found| found.name.to_string())
                .collect(),
            _ => managed::visible::<drover_model::NodePool>(state, caller, None)
                .map(|pool| pool.name.clone())
                .collect(),
        }
    }

    fn by_prefix(&self, kind: &str) -> Box<dyn Iterator<Item = String> + 'a> {
        let state = self.state;
        let prefix = self.listing.prefix.as_str();
        let visible = self.visible(Capability::ReadJob);
        match kind {
            "jobs" => Box::new(
                self.visible(Capability::ListJobs)
                    .jobs(state, prefix)
                    .map(|record| record.job().id.to_string()),
            ),
            "evals" => {
                let evals =
                    EvalId::starting_with(prefix).into_iter().flat_map(|ids| state.evals(ids));
                Box::new(
                    evals
                        .filter(move |eval| visible.has(&eval.job.namespace))
                        .map(|eval| eval.id.to_string()),
                )
            }
            "allocs" => {
                let allocs =
                    AllocId::starting_with(prefix).into_iter().flat_map(|ids| state.allocs_in(ids));
                Box::new(
                    allocs
                        .filter(move |alloc| visible.has(&alloc.job().namespace))
                        .map(|alloc| alloc.id.to_string()),
                )
            }
            "deployment" => {
                let deployments = DeploymentId::starting_with(prefix)
                    .into_iter()
                    .flat_map(|ids| state.deployments(ids));
                Box::new(
                    deployments
                        .filter(move |found| visible.has(&found.job.namespace))
                        .map(|found| found.id.to_string()),
                )
            }
            "scaling_policy" => {
                let jobs = self.visible(Capability::ListScalingPolicies).jobs(state, "");
                let policies = jobs.flat_map(|record| ScalingPolicy::all_of(&record.current.spec));
                Box::new(policies.map(|policy| policy.id).filter(move |id| id.starts_with(prefix)))
            }
            "nodes" => Box::new(self.nodes(prefix).map(|node| node.id.to_string())),
            "vars" => Box::new(
                listable(state, self.listing.namespace.as_ref(), prefix, self.caller)
                    .map(|found| found.key.path.clone()),
            ),
            _ => {
                Box::new(self.names(kind).into_iter().filter(move |name| name.starts_with(prefix)))
            }
        }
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
            let found = Match {
                name: name.to_owned(),
                scope: scope.iter().map(|part| part.to_string()).collect(),
            };
            self.matches.entry(kind).or_default().push((position, found));
        }
    }

    fn look_in(&mut self, view: &View<'_>, kind: &'static str) {
        let state = view.state;
        let visible = view.visible(Capability::ReadJob);
        self.matches.entry(kind).or_default();
        match kind {
            "jobs" => visible.jobs(state, "").for_each(|record| self.look_in_job(record.job())),
            "allocs" => {
                for alloc in state.allocs().filter(|alloc| visible.has(&alloc.job().namespace)) {
                    self.offer(kind, &alloc.name(), &[&alloc.job().namespace, &alloc.id]);
                }
            }
            "nodes" => view.nodes("").for_each(|node| self.offer(kind, &node.name, &[&node.id])),
            "vars" => listable(state, view.listing.namespace.as_ref(), "", view.caller).for_each(
                |found| self.offer(kind, &found.key.path, &[&found.key.namespace, &found.key.path]),
            ),
            "namespaces" | "node_pools" => {
                view.names(kind).iter().for_each(|name| self.offer(kind, name, &[]))
            }
            // These have no names.
            _ => view
                .by_prefix(kind)
                .take(limit(view.listing))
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
