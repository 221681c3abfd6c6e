//! Starting, advancing and ending drains.

use std::collections::BTreeMap;

use drover_model::write::DrainNode;
use drover_model::{AllocId, DrainStatus, Eligibility, LastDrain, Node, NodeId, Trigger};
use serde::{Deserialize, Serialize};

use super::job::evaluate;
use super::node::{find, note, store};
use super::{Applied, Apply, ApplyError};
use crate::txn::Txn;

impl Apply for DrainNode {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let mut node = find(txn, self.node)?;
        match (self.drain, node.drain.take()) {
            (Some(mut drain), before) => {
                drain.started_at = before.as_ref().map_or(txn.now, |before| before.started_at);
                drain.force_at = drain.deadline.map(|deadline| txn.now + deadline);
                let mut last =
                    node.last_drain.take().filter(|_| before.is_some()).unwrap_or_default();
                last.started_at = drain.started_at;
                last.updated_at = txn.now;
                last.meta.extend(self.meta);
                note(
                    txn,
                    &mut node,
                    if before.is_some() {
                        "Node drain strategy updated"
                    } else {
                        "Node drain strategy set"
                    },
                );
                node.drain = Some(Box::new(drain));
                node.last_drain = Some(last);
                node.eligibility = Eligibility::Ineligible;
            }
            (None, before) => {
                if before.is_some() {
                    end(txn, &mut node, DrainStatus::Canceled, "Node drain disabled")
                        .meta
                        .extend(self.meta);
                }
                if self.mark_eligible {
                    node.eligibility = Eligibility::Eligible;
                }
            }
        }
        store(txn, node);
        Ok(())
    }
}

fn end<'a>(
    txn: &Txn<'_>,
    node: &'a mut Node,
    status: DrainStatus,
    message: &str,
) -> &'a mut LastDrain {
    node.drain = None;
    note(txn, node, message);
    let last = node.last_drain.get_or_insert_default();
    last.status = status;
    last.updated_at = txn.now;
    last
}

/// Marks allocations for migration off draining nodes, and completes finished drains.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdvanceDrains {
    /// The allocations to migrate now. Any whose node is no longer draining is skipped.
    pub migrate: Vec<AllocId>,
    /// The nodes that have nothing left to move.
    pub complete: Vec<NodeId>,
}

impl Apply for AdvanceDrains {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let mut jobs = BTreeMap::new();
        for id in self.migrate {
            let is_draining =
                |node: NodeId| txn.state.node(node).is_some_and(|node| node.drain.is_some());
            if let Some(alloc) = txn
                .state
                .alloc(id)
                .filter(|alloc| !alloc.is_terminal() && is_draining(alloc.node_id))
            {
                jobs.insert(alloc.job().key(), alloc.spec.clone());
                txn.direct_alloc(id, |alloc| alloc.history_mut().migrate = true);
            }
        }
        for spec in jobs.into_values() {
            evaluate(txn, &spec.job, Trigger::NodeDrain, None);
        }
        for id in self.complete {
            if let Some(mut node) = find(txn, id).ok().filter(|node| node.drain.is_some()) {
                end(txn, &mut node, DrainStatus::Complete, "Node drain complete");
                txn.put_node(node);
            }
        }
        Ok(())
    }
}
