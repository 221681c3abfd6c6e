//! What a node pool has, what of it is stranded, and what it would take to place all that waits.

use std::fmt;

use crate::JobKey;
use crate::block::block;

block! {
    /// How a node pool stands. `Display` gives the lines that an operator reads.
    pub struct PoolExplanation {
        /// The pool.
        pool "NodePool": String,
        /// How many of its nodes take new allocations.
        nodes "Nodes": u32,
        /// What those have: processor time, memory, disk, each model of device, and each counted resource.
        resources "Resources": Vec<ResourceUse>,
        /// How many allocations wait for a place in it.
        unplaced "Unplaced": u32,
        /// The groups that those belong to.
        waiting "Waiting": Vec<WaitingGroup>,
        /// While allocations wait, what adding nodes of each of its most common kinds would do.
        advice "Advice": Vec<NodeAdvice>,
    }
}

block! {
    /// One resource of a pool.
    pub struct ResourceUse {
        /// `cpu`, `memory`, `disk`, a device's `vendor/type/model`, or a counted resource's name.
        name "Name": String,
        /// Its unit; empty for devices and counts.
        unit "Unit": String,
        /// How much there is.
        total "Total": f64,
        /// How much of that is not claimed.
        free "Free": f64,
        /// How much of what is free lies beside allocations that keep out all groups that ask for it, of those that run or wait in the pool.
        stranded "Stranded": f64,
    }
}

block! {
    /// A group with allocations that find no place.
    pub struct WaitingGroup {
        /// Its job.
        job "Job": JobKey,
        /// Its name.
        group "Group": String,
        /// How many wait.
        unplaced "Unplaced": u32,
    }
}

block! {
    /// What adding nodes like one of the pool's would do.
    pub struct NodeAdvice {
        /// The name of a node of this kind.
        like "Like": String,
        /// What such a node has, such as `64000 MHz, 262144 MiB, 2 nvidia/gpu/T4`.
        kind "Kind": String,
        /// How many such nodes the pool has.
        present "Present": u32,
        /// How many to add.
        add "Add": u32,
        /// How many allocations would wait even then, since no such node helps them.
        unplaced "Unplaced": u32,
    }
}

/// How many of the groups that wait are named in the text.
const SHOWN_GROUPS: usize = 20;

impl fmt::Display for PoolExplanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pool, nodes, resources, unplaced, waiting, advice } = self;
        let takes = if *nodes == 1 { "node takes" } else { "nodes take" };
        writeln!(f, "node pool {pool:?}: {nodes} {takes} work")?;
        for ResourceUse { name, unit, total, free, stranded } in resources {
            let all = format!("{total} {unit}");
            write!(f, "  {name}: {free} of {} free", all.trim_end())?;
            if *stranded > 0.0 {
                write!(f, ", {stranded} stranded")?;
            }
            writeln!(f)?;
        }
        match unplaced {
            0 => return writeln!(f, "Nothing waits."),
            1 => writeln!(f, "1 allocation waits")?,
            _ => writeln!(f, "{unplaced} allocations wait")?,
        }
        for WaitingGroup { job, group, unplaced } in waiting.iter().take(SHOWN_GROUPS) {
            writeln!(f, "  job {job}, group {group:?}: {unplaced}")?;
        }
        if let more @ 1.. = waiting.len().saturating_sub(SHOWN_GROUPS) {
            writeln!(f, "  and {more} more")?;
        }
        for NodeAdvice { like, kind, add, unplaced: left, .. } in advice {
            let nodes = if *add == 1 { "node" } else { "nodes" };
            let placed = unplaced.saturating_sub(*left);
            match (placed, left) {
                (0, _) => writeln!(f, "More nodes like {like} ({kind}) would not help.")?,
                (_, 0) => writeln!(f, "{add} more {nodes} like {like} ({kind}) would place all.")?,
                _ => writeln!(f, "{add} more {nodes} like {like} ({kind}) would place {placed}.")?,
            }
        }
        Ok(())
    }
}
