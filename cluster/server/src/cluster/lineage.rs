//! Giving the cluster its id, and keeping out the nodes of any other.

use crate::log::Log;
use drover_model::{ClusterId, Membership, NodeId, Secret};
use drover_rpc::{CallError, ErrorKind};
use drover_state::command::NameCluster;

use super::Feature;

const CLUSTER_ID: Feature = Feature::new("an id for the cluster", [0, 2, 0]);

impl Log {
    /// Gives the cluster an id if it has none, once all its servers can store one.
    pub(crate) async fn ensure_named(&self) -> Result<(), CallError> {
        if self.store.snapshot().lineage().is_none() && self.supports(&CLUSTER_ID).is_ok() {
            let id = ClusterId::random(&mut rand::rng());
            self.write(None, NameCluster::new(id)).await?;
        }
        Ok(())
    }

    /// Refuses a node that has work from another cluster.
    pub(crate) async fn check_member(
        &self,
        node: NodeId,
        secret: &Secret,
        membership: &Membership,
    ) -> Result<(), CallError> {
        if self.store.snapshot().admits(node, secret, membership) {
            return Ok(());
        }
        // A new leader may not yet have applied all that its cluster knows.
        self.read_barrier().await?;
        let state = self.store.snapshot();
        let message = match (state.lineage(), membership.lineage) {
            _ if state.admits(node, secret, membership) => return Ok(()),
            (Some(own), Some(theirs)) if own.cluster == theirs.cluster => {
                "the servers have missed a restore of their cluster that the node has seen"
                    .to_owned()
            }
            (Some(own), Some(theirs)) => format!(
                "the servers are of cluster {}, and the node of cluster {}",
                own.cluster, theirs.cluster
            ),
            _ => "the servers do not know the node, which has work from other servers".to_owned(),
        };
        Err(CallError::new(ErrorKind::OtherCluster, message))
    }
}
