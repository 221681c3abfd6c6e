//! The placement algorithm, for any types of node and work.
//!
//! It filters and ranks nodes, spreads copies, finds whom to evict, and tells what freed room may
//! serve. [`Engine`](crate::Engine) and the scheduler of jobs each give it their [`Rules`].

mod blocked;
mod changed_nodes;
mod group_counts;
mod heap;
mod key;
mod nodes;
pub(crate) mod packing;
mod partition;
mod preempt;
mod quota;
mod rank;
mod rejection;
mod rule_error;
mod run;
mod tallies;

use std::hash::Hash;

use smol_str::SmolStr;

pub(crate) use blocked::{Blocked, Freed};
pub(crate) use changed_nodes::{ChangedNodes, Cursor};
pub(crate) use group_counts::{Collocated, GroupCounts};
pub(crate) use heap::Ranked;
pub use key::Key;
pub(crate) use nodes::{Nodes, Slot};
pub(crate) use preempt::victims;
pub use quota::{Quota, Scope, Tally};
pub(crate) use rank::Rankings;
pub use rejection::Rejection;
pub(crate) use rejection::RejectionKind;
pub use rule_error::RuleError;
pub(crate) use run::Run;
pub(crate) use tallies::TopScores;

/// What runs on one node, or is planned to.
pub(crate) trait Load: Clone + Default {
    /// Names one resident.
    type Id: Copy;
    /// A resident that has been taken off, with all that is needed to put it back.
    type Removed;

    fn len(&self) -> usize;
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
    fn remove(&mut self, id: Self::Id) -> Option<Self::Removed>;
    fn put_back(&mut self, removed: Self::Removed);
}

/// A node, as one piece of work would find it.
pub(crate) struct Site<'a, N, L> {
    pub(crate) node: &'a N,
    pub(crate) load: &'a L,
    pub(crate) collocated: Collocated,
}

/// A scheduler's rules, as they apply to one piece of work.
pub(crate) trait Rules {
    type NodeId: Clone + Eq + Hash;
    type Node;
    type Load: Load;
    /// What the caller remembers of why a ranking had no room.
    type Refusal;

    /// Adds all that `suits` reads of the work.
    fn suitability_key(&self, key: &mut Key);
    /// Adds all that `fits` and `score` read of it.
    fn ranking_key(&self, key: &mut Key);
    /// Whether the node as such would do, whatever runs on it.
    fn suits(&self, node: &Self::Node) -> bool;
    /// Whether it would do beside what runs on it.
    fn fits(&self, site: &SiteOf<'_, Self>) -> Result<(), Rejection>;
    fn score(&self, site: &SiteOf<'_, Self>) -> f32;
    /// The node's value of an attribute that a [`Quota`] counts by.
    fn attribute(&self, node: &Self::Node, name: &str) -> Option<SmolStr>;
    /// What the residents count for in the quota that names this census. It is part of the ranking's key.
    fn census(&self, number: usize, load: &Self::Load) -> u32;
    /// The residents that the work may evict, each with its priority. The first are spared first.
    fn evictable(&self, load: &Self::Load) -> Vec<(u16, ResidentId<Self>)>;
    /// A quick lower bound on those priorities; `None` if there is nobody to evict.
    fn lowest_evictable(&self, load: &Self::Load) -> Option<u16>;
}

pub(crate) type SiteOf<'a, R> = Site<'a, <R as Rules>::Node, <R as Rules>::Load>;
pub(crate) type NodesOf<R> = Nodes<<R as Rules>::NodeId, <R as Rules>::Node, <R as Rules>::Load>;
pub(crate) type ResidentId<R> = <<R as Rules>::Load as Load>::Id;
