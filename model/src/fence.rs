//! When the servers can be sure that a node has stopped an allocation by `stop_on_client_after`.

use crate::job::Disconnect;
use crate::{Allocation, ClientStatus, Node, NodeStatus, TaskPhase, Timestamp};

/// How long the replacement of an allocation has to wait for its `stop_on_client_after`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FenceWait {
    /// The replacement does not have to wait.
    Over,
    /// Until this time, by which its node has stopped it.
    Until(Timestamp),
    /// Until its node, which is back in touch, has said that it has ended.
    UntilReported,
}

impl Allocation {
    /// Whether its node has said that all of it has ended. `lost` alone is the servers' guess.
    pub fn has_ended_on_node(&self) -> bool {
        let are_dead = || self.tasks.iter().all(|task| task.phase == TaskPhase::Dead);
        match self.status {
            ClientStatus::Lost => !self.tasks.is_empty() && are_dead(),
            status => status.is_terminal(),
        }
    }

    /// The `disconnect` settings that the servers apply when its node is lost.
    ///
    /// The node enforces `stop_on_client_after`, so the servers do not rely on a new or shorter
    /// value until the node has acknowledged the update.
    pub fn on_disconnect(&self) -> Disconnect {
        let mut terms = self.group().on_disconnect();
        let former = self.history().former_disconnect.as_ref();
        if let Some((period, former)) = terms.stop_on_client_after.as_mut().zip(former) {
            *period = former.stop_on_client_after.unwrap_or_default().max(*period);
            terms.replace &= former.replace;
        }
        terms
    }

    /// Records the `disconnect` settings, `former`, that an in-place update has replaced.
    pub fn remember_disconnect(&mut self, mut former: Disconnect) {
        let terms = self.group().on_disconnect();
        // With `stop_on_client_after`, the node stops the allocation by itself.
        former.replace |= former.stop_on_client_after.is_some();
        if let Some(earlier) = &self.history().former_disconnect {
            former.stop_on_client_after =
                former.stop_on_client_after.max(earlier.stop_on_client_after);
            former.replace &= earlier.replace;
        }
        let is_still_kept = !terms.replace && terms.stop_on_client_after.is_none();
        if former.stop_on_client_after > terms.stop_on_client_after
            || !(former.replace || is_still_kept)
        {
            self.history_mut().former_disconnect = Some(former);
        }
    }

    /// What its replacement waits for at `now`. Its `node` is `None` once that has been purged.
    pub fn fence_wait(&self, node: Option<&Node>, now: Timestamp) -> FenceWait {
        let period = self.on_disconnect().stop_on_client_after;
        let Some((node, period)) = node.zip(period).filter(|_| !self.has_ended_on_node()) else {
            return FenceWait::Over;
        };
        let is_in_touch = !matches!(node.status, NodeStatus::Down | NodeStatus::Disconnected);
        let is_given_up = matches!(self.status, ClientStatus::Lost | ClientStatus::Unknown);
        match node.status_time + period {
            _ if is_in_touch && !is_given_up => FenceWait::Over,
            // With no task reported, the node may never have heard of it.
            _ if is_in_touch && !self.tasks.is_empty() => FenceWait::UntilReported,
            until if until > now => FenceWait::Until(until),
            _ => FenceWait::Over,
        }
    }
}
