//! The leader keeps the Raft group in step with who gossip says is there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_rpc::calls::WhichCluster;
use drover_rpc::{CallError, MemberStatus};
use drover_state::raft::ServerId;

use crate::log::unacknowledged;
use crate::server::Core;

/// How soon to look again while something is under way.
const RECHECK: Duration = Duration::from_millis(250);
/// How long a member may be unknown to gossip before it counts as failed.
const UNHEARD_OF: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Memory {
    /// What gossip says of each server, and since when.
    seen: HashMap<ServerId, (Option<MemberStatus>, Instant)>,
    said: HashMap<ServerId, String>,
}

impl Memory {
    fn lasted(&mut self, id: ServerId, status: Option<MemberStatus>) -> Duration {
        let (was, since) = self.seen.entry(id).or_insert((status, Instant::now()));
        if *was != status {
            (*was, *since) = (status, Instant::now());
        }
        since.elapsed()
    }

    fn report(&mut self, id: ServerId, done: &str, result: Result<(), CallError>) {
        let text = result.map_or_else(
            |error| format!("server {id} is not {done}: {error}"),
            |()| format!("server {id} is {done}"),
        );
        if self.said.insert(id, text.clone()).as_ref() != Some(&text) {
            tracing::info!("{text}");
        }
    }
}

pub(crate) async fn autopilot(core: Arc<Core>) {
    let (mut gossip, mut status, mut memory) =
        (core.directory.gossip.members(), core.log.status().await, Memory::default());
    loop {
        let is_settled = steer(&core, &mut memory).await;
        tokio::select! {
            Ok(()) = gossip.changed() => {}
            Ok(()) = status.changed() => {}
            () = tokio::time::sleep(RECHECK), if !is_settled => {}
            else => return,
        }
    }
}

/// Returns whether there is nothing left to do.
async fn steer(core: &Core, memory: &mut Memory) -> bool {
    let (Ok(replica), Some(charter)) = (core.log.replica(), core.forming.charter().await) else {
        return true;
    };
    let (members, alive) = (core.log.members(), core.directory.others_in(&core.config.region));
    let mut is_settled = true;
    for card in &alive {
        let Some(id) = ServerId::new(card.id).filter(|id| !members.contains_key(id)) else {
            continue;
        };
        let added = async {
            let theirs = core.directory.connect_to(id).await?.call(WhichCluster::new()).await?;
            if theirs.is_some_and(|theirs| theirs.id != charter.id) {
                return Err(CallError::invalid(format!(
                    "{} belongs to another cluster than this server. Find out which cluster has your jobs; a server joins it only with an empty data folder",
                    card.name
                )));
            }
            replica.add_learner(id, &card.rpc_address).await.map_err(unacknowledged)
        };
        let added = added.await;
        is_settled &= added.as_ref().is_err_and(|error| !error.is_passing());
        memory.report(id, "added", added);
    }
    let floor =
        charter.founders.len().max(core.config.bootstrap_expect.max(core.config.min_voters).into());
    for (&id, member) in members.iter().filter(|(id, _)| **id != core.directory.id) {
        let status = core.directory.member(id).map(|member| member.status);
        let lasted = memory.lasted(id, status);
        let is_spare = !member.voter
            || core.log.members().values().filter(|member| member.voter).count() > floor;
        match status {
            Some(MemberStatus::Alive) if member.voter => continue,
            Some(MemberStatus::Alive) if lasted >= core.config.stabilization_time.as_duration() => {
                memory.report(
                    id,
                    "given a vote",
                    replica.promote(id).await.map_err(unacknowledged),
                );
            }
            Some(MemberStatus::Alive) => {}
            Some(MemberStatus::Left) => {
                memory.report(id, "removed", remove_if_safe(core, id).await)
            }
            _ if !core.config.cleanup_dead_servers || !is_spare => continue,
            None if lasted < UNHEARD_OF
                && !alive.iter().any(|card| card.rpc_address == member.address) => {}
            _ => memory.report(id, "removed", remove_if_safe(core, id).await),
        }
        is_settled = false;
    }
    is_settled
}

/// Takes a server out of the group if a quorum of the rest is alive.
pub(crate) async fn remove_if_safe(core: &Core, leaving: ServerId) -> Result<(), CallError> {
    let members = core.log.members();
    let voters =
        || members.iter().filter(|(id, member)| member.voter && **id != leaving).map(|(id, _)| *id);
    let is_alive = |id: &ServerId| {
        *id == core.directory.id
            || core.directory.member(*id).is_some_and(|member| member.is_alive())
    };
    let (alive, all) = (voters().filter(is_alive).count(), voters().count());
    if alive * 2 <= all {
        return Err(CallError::invalid(format!(
            "only {alive} of the other {all} voters are alive, which is no quorum"
        )));
    }
    core.log.replica()?.remove(leaving).await.map_err(unacknowledged)
}
