//! A cluster's id, how it outlasts a restore, and which nodes belong to it.

use drover_model::{ClusterId, Lineage, Membership, NodeId, RequestId, Secret};
use serde::{Deserialize, Serialize};

use super::{Applied, Apply, ApplyError};
use crate::State;
use crate::txn::Txn;

/// How many of the clusters that restores have replaced are remembered.
const REPLACED_KEPT: usize = 64;

/// Which cluster a state is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cluster {
    lineage: Lineage,
    /// Those whose servers were restored to this one, newest first. Their nodes came along.
    replaced: Vec<ClusterId>,
}

/// Gives the cluster an id, unless it has one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NameCluster {
    id: ClusterId,
}

impl NameCluster {
    /// Names it `id`, which must be random.
    pub fn new(id: ClusterId) -> Self {
        Self { id }
    }
}

impl Apply for NameCluster {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let lineage = Lineage { cluster: self.id, epoch: RequestId::default() };
        txn.state.cluster.get_or_insert(Cluster { lineage, replaced: Vec::new() });
        Ok(())
    }
}

impl State {
    /// Which cluster this is, and since which restore; `None` before [`NameCluster`].
    pub fn lineage(&self) -> Option<Lineage> {
        self.cluster.as_ref().map(|cluster| cluster.lineage)
    }

    /// Whether a node whose stored cluster membership is `membership` may join this cluster.
    pub fn admits(&self, node: NodeId, secret: &Secret, membership: &Membership) -> bool {
        let known = self.node(node).filter(|_| self.is_node_secret(node, secret));
        let Some((own, theirs)) = self.cluster.as_ref().zip(membership.lineage) else {
            return known.is_some();
        };
        // A snapshot from before the cluster had an id shows only by its nodes whose it is.
        let is_restored = known.is_some_and(|node| node.create_index < self.rewound_at);
        let is_same = theirs.cluster == own.lineage.cluster;
        !membership.former.contains(&own.lineage)
            && (is_same || is_restored || own.replaced.contains(&theirs.cluster))
    }

    /// Makes this state, which was read from a snapshot, the one that `restore` puts in the place of `current`.
    pub(crate) fn continue_from(&mut self, current: &Self, restore: RequestId) {
        let before = current.cluster.clone();
        let Some(mut cluster) = self.cluster.take().or(before.clone()) else { return };
        let earlier = before.into_iter().flat_map(|it| [vec![it.lineage.cluster], it.replaced]);
        for id in earlier.flatten().rev() {
            cluster.replaced.retain(|&held| held != id);
            cluster.replaced.insert(0, id);
        }
        cluster.replaced.truncate(REPLACED_KEPT);
        cluster.lineage.epoch = restore;
        self.cluster = Some(cluster);
    }
}
