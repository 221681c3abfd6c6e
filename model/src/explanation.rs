//! Why an allocation is where it is, or why there was no place for it.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::NodeId;
use crate::block::block;

block! {
    /// Why an allocation is on its node.
    pub struct Scores {
        /// How many nodes were looked at.
        nodes_evaluated "n": u32,
        /// The score of the node that won.
        total "t": f32,
        /// What each scorer gave it.
        parts "p": Box<[(SmolStr, f32)]>,
        /// The next best nodes and their scores.
        runners_up "r": Box<[(NodeId, f32)]>,
    }
}

block! {
    /// Why allocations of a group could not be placed.
    pub struct PlacementFailure {
        /// How many could not.
        unplaced "Unplaced": u32,
        /// How many ready nodes the job's pool has.
        nodes_in_pool "NodesInPool": u32,
        /// How many of those each of the job's datacenters has.
        nodes_available "NodesAvailable": BTreeMap<String, u32>,
        /// How many nodes were looked at.
        nodes_evaluated "NodesEvaluated": u32,
        /// How many nodes each rule removed.
        filtered "Filtered": BTreeMap<String, u32>,
        /// How many of the rest lacked each resource.
        exhausted "Exhausted": BTreeMap<String, u32>,
    }
}
