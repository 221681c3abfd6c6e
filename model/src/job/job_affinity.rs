//! Which other jobs a group runs beside, or keeps away from.

use std::borrow::Cow;

use super::check::Check;
use super::{Group, Job, JobType};
use crate::block::job_block;
use crate::{Allocation, JobKey, Node};

/// How many of each of the two blocks a group may have.
const MOST_BLOCKS: usize = 16;

job_block! {
    /// The allocations that a `job_affinity` or a `job_anti_affinity` is about, and what counts as near them.
    #[derive(Eq, Hash)]
    pub struct JobAffinity {
        /// A job in the same namespace, with its periodic and dispatched runs; empty for the group's own.
        job "Job": String,
        /// One group of that job; empty for all.
        group "Group": String,
        /// A reference such as `${meta.rack}`. Nodes with the same value are near; without it, only the same node is.
        attribute "Attribute": String,
        /// From 1 to 100 for a preference. Without it, the rule is hard.
        weight "Weight": Option<u8>,
    }
}

impl JobAffinity {
    /// A hard rule about all of `job`, on the same node.
    pub fn new(job: impl Into<String>) -> Self {
        Self { job: job.into(), ..Self::default() }
    }

    /// Whether a placement must meet it.
    pub fn is_hard(&self) -> bool {
        self.weight.is_none()
    }

    /// The id of the job that it is about, as a rule in the job `own`.
    pub fn target<'a>(&'a self, own: &'a Job) -> &'a str {
        if self.job.is_empty() { own.id.as_str() } else { &self.job }
    }

    /// Like [`Self::target`], with its namespace.
    pub fn target_key(&self, own: &Job) -> JobKey {
        JobKey::new(own.namespace.clone(), self.target(own))
    }

    /// Whether, as a rule in the job `own`, it is about the allocations of `group` in `job`.
    pub fn selects(&self, own: &Job, job: &Job, group: &Group) -> bool {
        let target = self.target(own);
        (job.id.as_str() == target || job.parent_id.as_str() == target)
            && job.namespace == own.namespace
            && (self.group.is_empty() || self.group == group.name)
    }

    /// The node's value of its attribute. A node without one is near only to itself.
    pub fn domain<'a>(&self, node: &'a Node) -> Option<Cow<'a, str>> {
        node.lookup(self.attribute.strip_prefix("${")?.strip_suffix('}')?)
    }

    fn check(&self, kind: JobType, check: &mut Check<'_>) {
        let is_named = !self.job.is_empty() || !self.group.is_empty();
        check.require("Job", is_named, "name a `job`, or a `group` of this one");
        let reference = self.attribute.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
        let is_known = |reference: &str| match reference.split_once('.') {
            Some(("attr" | "meta", key)) => !key.is_empty(),
            _ => Node::default().lookup(reference).is_some(),
        };
        check.require(
            "Attribute",
            self.attribute.is_empty() || reference.is_some_and(is_known),
            "`attribute` must refer to the node, as \"${meta.rack}\" or \"${node.datacenter}\" does",
        );
        if let Some(weight) = self.weight {
            check.require("Weight", (1..=100).contains(&weight), "`weight` must be from 1 to 100");
            check.require(
                "Weight",
                !kind.is_system(),
                "a system job does not choose among nodes, so it cannot have a `weight`",
            );
        }
    }
}

impl Group {
    /// Its hard anti-affinities against the allocations of `group` in `job`. `own` is its own job.
    pub fn shuns<'a>(
        &'a self,
        own: &'a Job,
        job: &'a Job,
        group: &'a Group,
    ) -> impl Iterator<Item = &'a JobAffinity> {
        let all = self.job_anti_affinities.iter();
        all.filter(move |rule| rule.is_hard() && rule.selects(own, job, group))
    }
}

impl Allocation {
    /// Whether either has a hard anti-affinity against the other.
    pub fn keeps_apart_from(&self, other: &Self) -> bool {
        let shuns = |this: &Self, that: &Self| {
            this.group().shuns(this.job(), that.job(), that.group()).next().is_some()
        };
        shuns(self, other) || shuns(other, self)
    }
}

pub(super) fn check_job_affinities(group: &Group, kind: JobType, check: &mut Check<'_>) {
    for (field, block, rules) in [
        ("JobAffinities", "job_affinity", &group.job_affinities),
        ("JobAntiAffinities", "job_anti_affinity", &group.job_anti_affinities),
    ] {
        if rules.len() > MOST_BLOCKS {
            let message = format!("a group can have at most {MOST_BLOCKS} `{block}` blocks");
            return check.field(field).error(message);
        }
        check.each(field, rules, |rule, check| rule.check(kind, check));
    }
    // Beside it in the same rack, and yet on another node, is a sound wish.
    let contradicts = |beside: &JobAffinity, apart: &JobAffinity| {
        beside.is_hard()
            && apart.is_hard()
            && beside.job == apart.job
            && (apart.group.is_empty() || apart.group == beside.group)
            && (beside.attribute.is_empty() || beside.attribute == apart.attribute)
    };
    check.each("JobAffinities", &group.job_affinities, |beside, check| {
        if group.job_anti_affinities.iter().any(|apart| contradicts(beside, apart)) {
            check.error("no node can meet both this `job_affinity` and the `job_anti_affinity`");
        }
    });
}
