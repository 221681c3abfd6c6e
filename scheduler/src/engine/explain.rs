//! Why work waits, worked out when someone asks.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use super::policy::WorkRules;
use super::{Candidate, Engine, PlacementId, Resource};
use crate::core::{Collocated, Rankings, Rejection, RejectionKind, Rules, Run};

/// How a piece of work stands. `Display` gives the lines that an operator reads.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Explanation {
    /// The work's name.
    pub name: String,
    /// What its next copy waits for.
    pub status: Status,
    /// How many copies run.
    pub running: usize,
    /// How many wait.
    pub waiting: u32,
    /// How many nodes there are.
    pub nodes: usize,
    /// While copies wait: each reason, with the number of nodes for which it is the first.
    pub rejections: Vec<(Rejection, usize)>,
    /// The node that suits the work and lacks the least, with all that it lacks.
    pub nearest: Option<(String, Vec<Shortfall>)>,
    /// The quota that the next copy would exceed, and in which resource.
    pub quota: Option<(String, Resource)>,
}

/// What the next copy of a piece of work waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// No work of that name waits or runs.
    Unknown,
    /// Nothing: no copy waits.
    Placed,
    /// Nothing: it was cancelled, and its last copies are yet to be finished.
    Cancelled,
    /// The time of its [`not_before`](super::Request::not_before).
    Delayed(SystemTime),
    /// The next round, in which a node will do unless other work takes it first.
    Ready,
    /// A node that suits it and has room.
    Blocked,
    /// Room in its [quota](Engine::set_quota).
    OverQuota,
}

/// A resource of which a node has too little left.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Shortfall {
    /// The resource.
    pub resource: Resource,
    /// What one copy takes.
    pub wanted: u64,
    /// The part of each device that it takes; 1 unless it takes a share.
    pub share: f64,
    /// What the node has left. For a share, that is the devices with so much free.
    pub free: u64,
    /// What it has in all.
    pub capacity: u64,
}

impl<N, W> Engine<N, W> {
    /// Says how the work `name` stands, and why any of it waits. It costs a pass over the nodes.
    pub fn explain(&self, name: &str) -> Explanation {
        let mut said = Explanation {
            name: name.to_owned(),
            status: Status::Unknown,
            running: 0,
            waiting: 0,
            nodes: self.nodes.iter().count(),
            rejections: Vec::new(),
            nearest: None,
            quota: None,
        };
        let Some(copies) = self.copies(name) else { return said };
        said.running = copies.running.len();
        said.waiting = copies.waiting();
        if said.waiting == 0 {
            let status = if copies.is_cancelled { Status::Cancelled } else { Status::Placed };
            return Explanation { status, ..said };
        }
        let work = &*copies.work;
        let settled = PlacementId(self.last_placement);
        let rules = WorkRules { policy: &self.policy, work, settled, mix: &self.mix };
        let (quotas, mut counts) = self.quotas(copies);
        let mut rankings = Rankings::default();
        let mut run = Run::begin(&mut rankings, &self.nodes, &rules, quotas, (&mut counts, 0));
        run.judge();
        let fits = run.best().is_some() || run.cheapest_eviction(&self.nodes, None).is_some();
        let quota = work.request.quota.as_ref().zip(self.quota_specs.exhausted(work));
        said.quota = quota.map(|(name, resource)| (name.to_string(), resource.clone()));
        let at_once = match (quota, fits) {
            (Some(_), _) => Status::OverQuota,
            (None, true) => Status::Ready,
            (None, false) => Status::Blocked,
        };
        said.status = self.queue.delay(work).map_or(at_once, Status::Delayed);

        let mut reasons = BTreeMap::new();
        let mut least = f64::INFINITY;
        for (slot, node) in self.nodes.iter() {
            let Some(site) = self.nodes.site(slot, Collocated::default()) else { continue };
            let suits =
                rules.check_node(node).and_then(|()| run.quota_rejection(slot).map_or(Ok(()), Err));
            if suits.is_ok() {
                let room = Candidate::new(node, site.load, work, &self.mix);
                let lacks = room.shortfalls(&self.policy.pooled);
                let distance = lacks.iter().map(|it| 1.0 - it.free as f64 / it.wanted as f64).sum();
                if !lacks.is_empty() && distance < least {
                    least = distance;
                    said.nearest = Some((node.name.to_string(), lacks));
                }
            }
            if let Err(no) = suits.and_then(|()| rules.fits(&site)) {
                reasons.entry((no.verdict, no.reason.clone())).or_insert((no, 0)).1 += 1;
            }
        }
        Explanation { rejections: reasons.into_values().collect(), ..said }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, status, running, waiting, nodes, rejections, nearest, quota } = self;
        let awaited = match status {
            Status::Unknown => return write!(f, "{name}: no such work waits or runs"),
            Status::Placed => return write!(f, "{name}: {running} running"),
            Status::Cancelled => return write!(f, "{name}: cancelled, {running} still running"),
            Status::Delayed(_) => "its time",
            Status::Ready => "the next round",
            Status::Blocked => "a node",
            Status::OverQuota => "its quota",
        };
        write!(f, "{name}: {running} running, {waiting} waiting for {awaited}")?;
        if let Some((quota, resource)) = quota {
            write!(f, "\n  quota {quota:?}: {resource} exhausted")?;
        }
        if *status != Status::Blocked {
            return Ok(());
        }
        write!(f, "\n  {nodes} {}", if *nodes == 1 { "node" } else { "nodes" })?;
        for (position, (no, count)) in rejections.iter().enumerate() {
            let verbs = match no.verdict {
                RejectionKind::Outside => ["is", "are"],
                RejectionKind::Unsuitable | RejectionKind::Unavailable => ["fails", "fail"],
                RejectionKind::Exhausted => ["lacks", "lack"],
            };
            let lead = if position == 0 { ":" } else { "," };
            write!(f, "{lead} {count} {} {}", verbs[usize::from(*count != 1)], no.reason)?;
            if let Some(found) = &no.found {
                write!(f, " (one has {found:?})")?;
            }
        }
        if let Some((node, lacks)) = nearest {
            let lacks = Vec::from_iter(lacks.iter().map(Shortfall::to_string));
            write!(f, "\n  Nearest, {node}: {}", lacks.join("; "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, wanted, share, free, capacity } = self;
        if *share < 1.0 {
            return write!(f, "{resource} {share} wanted, none of {capacity} has that free");
        }
        write!(f, "{resource} {wanted} wanted, {free} of {capacity} free")
    }
}
