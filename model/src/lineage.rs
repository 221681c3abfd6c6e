//! Which cluster a state or a node belongs to.

use crate::block::block;
use crate::{ClusterId, Index, RequestId};

/// One history of writes of one cluster. Indexes can be compared only within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Lineage {
    /// The cluster. Its snapshots carry this, so it lasts longer than its servers.
    pub cluster: ClusterId,
    /// The restore that began this history, or zero before the first.
    pub epoch: RequestId,
}

block! {
    /// What a node knows of its cluster. It keeps this on its disk.
    pub struct Membership {
        /// The node's current lineage; `None` if its servers are too old to report one.
        lineage "lineage": Option<Lineage>,
        /// The highest index that the node has seen in that lineage.
        index "index": Index,
        /// The lineages that the node has left, newest first. Servers still in one are out of date.
        former "former": Vec<Lineage>,
    }
}

impl Membership {
    const FORMER_KEPT: usize = 16;

    /// Moves on to `lineage`, unless it is there already.
    pub fn enter(&mut self, lineage: Option<Lineage>) {
        if self.lineage == lineage {
            return;
        }
        self.former.retain(|&former| Some(former) != lineage);
        self.former.splice(..0, self.lineage);
        self.former.truncate(Self::FORMER_KEPT);
        self.lineage = lineage;
        self.index = Index(0);
    }
}
