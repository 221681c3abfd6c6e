//! Why an allocation is where it is, or why there was no place for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::block::block;
use crate::{DependencyPhase, Dimension, JobRecord, NodeId, Share};

block! {
    /// Why an allocation is on its node.
    pub struct Scores {
        /// How many nodes were looked at.
        nodes_evaluated "n": u32,
        /// The score of the node that won.
        total "t": f32,
        /// What each scorer gave it.
        parts "p": SmallVec<[(SmolStr, f32); 2]>,
        /// The next best nodes and their scores.
        runners_up "r": SmallVec<[(NodeId, f32); 2]>,
    }
}

block! {
    /// Why allocations of a group could not be placed.
    pub struct PlacementFailure {
        /// How many allocations could not be placed.
        unplaced "Unplaced": u32,
        /// How many the group is to have in all.
        wanted "Wanted": u32,
        /// The job's pool.
        node_pool "NodePool": String,
        /// How many ready nodes the pool has.
        nodes_in_pool "NodesInPool": u32,
        /// How many of the pool's ready nodes are in each of the job's datacenters.
        nodes_available "NodesAvailable": BTreeMap<String, u32>,
        /// How many nodes were not looked at, by what they are, such as `in other datacenters`.
        outside "Outside": BTreeMap<String, u32>,
        /// How many nodes were looked at.
        nodes_evaluated "NodesEvaluated": u32,
        /// How many nodes each rule removed.
        filtered "Filtered": BTreeMap<String, u32>,
        /// How many nodes of each class the rules removed.
        class_filtered "ClassFiltered": BTreeMap<String, u32>,
        /// Some of the values that the nodes really have, by key of `outside` and `filtered`.
        found "Found": BTreeMap<String, BTreeSet<String>>,
        /// How many of the nodes that passed the filters lacked each resource.
        exhausted "Exhausted": BTreeMap<String, u32>,
        /// How many nodes of each class lacked a resource.
        class_exhausted "ClassExhausted": BTreeMap<String, u32>,
        /// The MHz and MiB that each task asks for, if nodes lacked a resource.
        asked "Asked": BTreeMap<String, (u32, u32)>,
        /// The nodes that lack the least, nearest first.
        nearest "Nearest": Vec<NearMiss>,
        /// The quota that keeps allocations back; empty if none does.
        quota "Quota" if set: String,
        /// The limits of that quota which the next allocation would exceed.
        quota_exhausted "QuotaExhausted" if set: Vec<String>,
        /// A change to the group, such as `memory = 3500`, with which a trial has placed all of it.
        advice "Advice" if set: Option<String>,
    }
}

block! {
    /// A node that suits a group and lacks room for it.
    pub struct NearMiss {
        /// The node.
        node_id "NodeID": NodeId,
        /// Its name.
        node_name "NodeName": String,
        /// All that it lacks.
        shortfalls "Shortfalls": Vec<Shortfall>,
    }
}

/// One thing that a node lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shortfall {
    /// There is too little of something.
    #[serde(rename_all = "PascalCase")]
    Amount {
        /// What a job file calls it, such as `memory`.
        resource: String,
        /// Its unit; empty for a count.
        unit: String,
        /// What one allocation takes.
        wanted: u64,
        /// What the node has left.
        free: u64,
    },
    /// No device has so large a part free.
    #[serde(rename_all = "PascalCase")]
    Share {
        /// The name in the `device` block.
        device: String,
        /// What the task takes.
        wanted: Share,
        /// The most that one device has left.
        free: Share,
    },
    /// A static port is not free.
    #[serde(rename_all = "PascalCase")]
    Port {
        /// Its number.
        port: u16,
        /// The name of the allocation that has it; `None` if the node reserves it.
        holder: Option<String>,
    },
}

impl Shortfall {
    /// There is only `free` of `resource`.
    pub fn amount(resource: &str, unit: &str, wanted: u64, free: u64) -> Self {
        Self::Amount { resource: resource.to_owned(), unit: unit.to_owned(), wanted, free }
    }

    /// There is only `free` in `dimension`.
    pub fn of(dimension: Dimension, wanted: u64, free: u64) -> Self {
        let unit = if dimension == Dimension::Cpu { "MHz" } else { "MiB" };
        Self::amount(dimension.as_str(), unit, wanted, free)
    }

    /// The static `port` is held by the allocation `holder`, or else is reserved.
    pub fn port(port: u16, holder: Option<String>) -> Self {
        Self::Port { port, holder }
    }

    /// The share of what was asked for that would have to be given up, from 0 to 1.
    pub fn distance(&self) -> f64 {
        match *self {
            Self::Amount { wanted, free, .. } => 1.0 - free as f64 / wanted.max(1) as f64,
            Self::Share { wanted, free, .. } => 1.0 - free.fraction() / wanted.fraction(),
            Self::Port { .. } => 0.5,
        }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amount { resource, unit, wanted, free } => {
                let space = if unit.is_empty() { "" } else { " " };
                write!(f, "{resource} {wanted}{space}{unit} wanted, {free} free")
            }
            Self::Share { device, wanted, free } => {
                write!(f, "{device} share {wanted} wanted, at most {free} of one free")
            }
            Self::Port { port, holder: Some(name) } => write!(f, "port {port} is held by {name}"),
            Self::Port { port, holder: None } => write!(f, "port {port} is reserved by the node"),
        }
    }
}

impl PlacementFailure {
    fn removals(&self) -> Vec<String> {
        let outside = self.outside.iter().map(|(rule, &count)| (rule, count, ["is", "are"]));
        let filtered = self.filtered.iter().map(|(rule, &count)| (rule, count, ["fails", "fail"]));
        let describe = |(rule, count, verbs): (&String, u32, [&str; 2])| {
            let plural = usize::from(count != 1);
            let text = format!("{count} {} {rule}", verbs[plural]);
            let Some(found) = self.found.get(rule) else { return text };
            let found: Vec<_> = found.iter().map(|value| format!("{value:?}")).collect();
            format!("{text} ({} {})", ["it has", "they have"][plural], found.join(", "))
        };
        outside.chain(filtered).map(describe).collect()
    }
}

/// A few indented lines.
impl fmt::Display for PlacementFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = self.nodes_evaluated + self.outside.values().sum::<u32>();
        let mut lines = Vec::new();
        if !self.quota.is_empty() {
            lines.push(format!("  quota {:?}: {}", self.quota, self.quota_exhausted.join(", ")));
        }
        // No node is looked at for what a quota keeps back.
        if nodes > 0 || lines.is_empty() {
            lines.push(format!("  {nodes} {}", if nodes == 1 { "node" } else { "nodes" }));
        }
        f.write_str(&lines.join("\n"))?;
        let removals = self.removals();
        if !removals.is_empty() {
            write!(f, ": {}", removals.join(", "))?;
        }
        let full: u32 = self.exhausted.values().sum();
        if full > 0 {
            write!(f, "\n  {full} {} room", if full == 1 { "lacks" } else { "lack" })?;
            if let Some(NearMiss { node_name, shortfalls, .. }) = self.nearest.first() {
                let shortfalls: Vec<_> = shortfalls.iter().map(Shortfall::to_string).collect();
                write!(f, ". Nearest, {node_name}: {}", shortfalls.join("; "))?;
            } else {
                let resources: Vec<_> = self.exhausted.keys().map(String::as_str).collect();
                write!(f, ": {}", resources.join(", "))?;
            }
        }
        self.advice.iter().try_for_each(|advice| write!(f, "\n  It would fit with {advice}."))
    }
}

/// One line: the winner's score with its parts, and the runners-up.
impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> =
            self.parts.iter().map(|(name, score)| format!("{name} {score:.3}")).collect();
        write!(
            f,
            "best of {} with {:.3} ({})",
            self.nodes_evaluated,
            self.total,
            parts.join(", ")
        )?;
        for (position, (node, score)) in self.runners_up.iter().enumerate() {
            let lead = if position == 0 { "; then" } else { "," };
            write!(f, "{lead} {} with {score:.3}", node.short())?;
        }
        Ok(())
    }
}

block! {
    /// Why a job's allocations wait. `Display` gives the lines that an operator reads.
    pub struct Explanation {
        /// The groups that wait, by name.
        groups "Groups": BTreeMap<String, PlacementFailure>,
        /// A line for each dependency that waits, and for each group or job that can no longer start.
        dependencies "Dependencies" if set: Vec<String>,
    }
}

impl Explanation {
    /// Explains an evaluation's `failures`.
    pub fn new(groups: BTreeMap<String, PlacementFailure>) -> Self {
        Self { groups, dependencies: Vec::new() }
    }

    /// Adds what the dependencies of `record` hold back. `find` gives the job with an id.
    #[must_use]
    pub fn with_dependencies<'a>(
        mut self,
        record: &JobRecord,
        find: impl Fn(&str) -> Option<&'a JobRecord>,
    ) -> Self {
        for state in record.dependencies.iter().filter(|_| !record.job().stop) {
            let who = match state.group.as_str() {
                "" => "the job".to_owned(),
                group => format!("group {group:?}"),
            };
            let standing = match state.awaited_job().map(&find) {
                None => String::new(),
                Some(None) => ", which does not exist".to_owned(),
                Some(Some(it)) if it.job().is_template() => ", which has no run yet".to_owned(),
                Some(Some(it)) => format!(", which is {}", it.status),
            };
            self.dependencies.push(match state.phase {
                DependencyPhase::Met => continue,
                DependencyPhase::Waiting => format!("{who} waits for {state}{standing}"),
                DependencyPhase::Failed => format!("{who} cannot start: {}", state.cause),
                DependencyPhase::Skipped => format!("{who} is skipped: {}", state.cause),
            });
        }
        self.dependencies.dedup();
        self
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dependencies.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        for (name, failure) in &self.groups {
            match (failure.unplaced, failure.wanted) {
                (0, _) => writeln!(f, "group {name:?}: no node suits it")?,
                (left, all) => writeln!(f, "group {name:?}: {left} of {all} cannot be placed")?,
            }
            writeln!(f, "{failure}")?;
        }
        Ok(())
    }
}
