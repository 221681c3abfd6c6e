//! The job itself.

use super::check::Check;
use super::*;
use crate::block::{job_block, words};
use crate::{Diagnostic, JobId, JobKey, Namespace};

/// The most allocations that one job may ask for.
pub const MAX_ALLOCATIONS: u64 = 1_000_000;

words! {
    /// How a job is scheduled.
    pub enum JobType {
        /// Runs `count` times until it is stopped.
        Service = "service",
        /// Runs `count` times until it succeeds.
        Batch = "batch",
        /// Runs on every node that suits it until it is stopped.
        System = "system",
        /// Runs on every node that suits it until it succeeds there.
        SysBatch = "sysbatch",
    }
}

impl JobType {
    /// Whether a task that exits with success is done.
    pub fn is_batch(self) -> bool {
        matches!(self, Self::Batch | Self::SysBatch)
    }

    /// Whether it runs once on each node.
    pub fn is_system(self) -> bool {
        matches!(self, Self::System | Self::SysBatch)
    }
}

job_block! {
    /// A job's specification. Its version and status are kept beside it, not in it.
    pub struct Job {
        /// Names it within its namespace.
        id "ID": JobId,
        /// What to call it; by default its id.
        name "Name": String,
        /// The namespace that it belongs to.
        namespace "Namespace": Namespace = Namespace::default(),
        /// The region that runs it.
        region "Region": String = "global".into(),
        /// How it is scheduled.
        kind "Type": JobType = JobType::Service,
        /// From 1 to 100; higher ones are scheduled first.
        priority "Priority": u16 = 50,
        /// Whether all its changes go into one plan, however many they are.
        all_at_once "AllAtOnce": bool,
        /// Where it may run. `*` matches any text.
        datacenters "Datacenters": Vec<String>,
        /// The pool of nodes that it may use; `all` is every node.
        node_pool "NodePool": String = "default".into(),
        /// Rules for the nodes of all its groups.
        constraints "Constraints": Vec<Constraint>,
        /// Preferences for the nodes of all its groups.
        affinities "Affinities": Vec<Affinity>,
        /// How all its groups are spread out.
        spreads "Spreads": Vec<Spread>,
        /// The jobs that it waits for before it starts.
        dependencies "Dependencies" if set: Vec<Dependency>,
        /// What it runs.
        groups "TaskGroups": Vec<Group>,
        /// The job's `update` block, which its groups inherit.
        update "Update": Option<Update>,
        /// The job's `reschedule` block, which its groups inherit.
        reschedule "Reschedule": Option<ReschedulePolicy>,
        /// The job's `migrate` block, which its groups inherit.
        migrate "Migrate": Option<Migrate>,
        /// The regions that get a copy of it.
        multiregion "Multiregion": Option<Multiregion>,
        /// When copies of it are launched.
        periodic "Periodic": Option<Periodic>,
        /// What a dispatch of it must supply.
        parameterized "ParameterizedJob": Option<Parameterized>,
        /// The periodic or parameterized job that launched it; empty if there is none.
        parent_id "ParentID": JobId,
        /// Whether a dispatch launched it.
        dispatched "Dispatched": bool,
        /// The token of the dispatch that launched it.
        dispatch_idempotency_token "DispatchIdempotencyToken": String,
        /// The payload of the dispatch that launched it, in Base64.
        payload "Payload": Option<String>,
        /// Whether the job is stopped.
        stop "Stop": bool,
        /// User-defined metadata, which tasks see as `NOMAD_META_*`.
        meta "Meta": Labels,
        /// The Consul namespace of groups that name none.
        consul_namespace "ConsulNamespace": String,
        /// The Vault namespace of tasks that name none.
        vault_namespace "VaultNamespace": String,
        /// What the web page shows about it.
        ui "UI": Option<Ui>,
    }
}

job_block! {
    /// What the web page shows about a job.
    pub struct Ui {
        /// A few sentences.
        description "Description": String,
        /// Pages that tell more.
        links "Links": Vec<UiLink>,
    }
}

job_block! {
    /// A link on a job's page.
    pub struct UiLink {
        /// Its text.
        label "Label": String,
        /// Its target.
        url "URL": String,
    }
}

/// A rule about jobs that needs more knowledge than the model has, such as a driver's settings.
pub trait Lint: Send + Sync {
    /// The problems that this rule finds in `job`, each with the path of its field.
    fn check(&self, job: &Job) -> Vec<Diagnostic>;
}

impl Job {
    /// The id by which an operator knows it: that of its parent, if it has one.
    pub fn family_id(&self) -> &JobId {
        if self.parent_id.as_str().is_empty() { &self.id } else { &self.parent_id }
    }

    /// The keys that another job's rule can name it by: its own, and its parent's.
    pub fn own_and_parent_keys(&self) -> impl Iterator<Item = JobKey> {
        let ids = [&self.id, &self.parent_id].into_iter().filter(|id| !id.as_str().is_empty());
        ids.map(|id| JobKey::new(self.namespace.clone(), id.clone()))
    }

    /// Its namespace and id.
    pub fn key(&self) -> JobKey {
        JobKey { namespace: self.namespace.clone(), id: self.id.clone() }
    }

    /// The group called `name`.
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// The sum of its groups' counts.
    pub fn count(&self) -> u64 {
        self.groups.iter().map(|group| u64::from(group.count)).sum()
    }

    /// Whether it only launches other jobs and runs nothing itself.
    pub fn is_template(&self) -> bool {
        self.periodic.is_some() || (self.parameterized.is_some() && !self.dispatched)
    }

    /// The times at which it launches copies of itself, if it does so now.
    pub fn schedule(&self) -> Option<&Periodic> {
        let awaits_dispatch = self.parameterized.is_some() && !self.dispatched;
        self.periodic.as_ref().filter(|periodic| periodic.enabled && !self.stop && !awaits_dispatch)
    }

    /// Everything that is wrong with it, errors and warnings alike.
    pub fn validate(&self) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        self.check(&mut Check::root(&mut found));
        found
    }

    fn check(&self, check: &mut Check<'_>) {
        let id = self.id.as_str();
        check.require("ID", !id.is_empty(), "the job needs an id");
        check.require("ID", !id.contains([' ', '\0']), "a job's id cannot hold a space or a null");
        check.require("Name", !self.name.contains('\0'), "a job's name cannot hold a null");
        check.require(
            "Priority",
            (1..=100).contains(&self.priority),
            "`priority` must be from 1 to 100",
        );
        let named = self.datacenters.iter().all(|name| !name.is_empty());
        check.require("Datacenters", named, "a datacenter's name cannot be empty");
        check.require("TaskGroups", !self.groups.is_empty(), "the job needs at least one group");
        let wanted = self.count();
        if wanted > MAX_ALLOCATIONS {
            check.field("TaskGroups").error(format!(
                "the job's `count`s ask for {wanted} allocations; the limit is {MAX_ALLOCATIONS}"
            ));
        }
        let updates = self.groups.iter().filter_map(|group| group.update.as_ref());
        let canaries: u64 = updates.map(|update| u64::from(update.canary)).sum();
        if canaries > MAX_ALLOCATIONS {
            check.field("TaskGroups").error(format!(
                "the job's `canary`s ask for {canaries} allocations; the limit is {MAX_ALLOCATIONS}"
            ));
        }
        check.some("Multiregion", self.multiregion.as_ref(), Multiregion::check);
        check_placement_rules(self.kind, &self.constraints, &self.affinities, &self.spreads, check);
        check.some("Periodic", self.periodic.as_ref(), |periodic, check| {
            periodic.check(self.kind, check)
        });
        check.some("ParameterizedJob", self.parameterized.as_ref(), |block, check| {
            block.check(self.kind, check)
        });
        check_dependencies(self, check);
        check.distinct("TaskGroups", "group", self.groups.iter().map(|group| group.name.as_str()));
        check.each("TaskGroups", &self.groups, |group, check| group.check(self.kind, check));
    }
}
