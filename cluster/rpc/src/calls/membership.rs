//! Which servers there are, and what operators do to them.

use drover_model::{Index, NodeId, Period, Timestamp};

use super::Chunk;
use crate::Member;
use crate::Permission::{self, Management, Public};
use crate::Route::{self, AnyServer, Read, Write};
use crate::call::{calls, records};
use drover_model::acl::{Capability, Scope};

calls! {
    /// Streams the RPC addresses of the region's servers: now, and whenever they change.
    WatchServers "status.watch-servers" {} -> Vec<String>, |_| (AnyServer, Public);

    /// Asks for the RPC address of the region's leader.
    GetLeader "status.leader" {} -> String, |_| (Read, Public);

    /// Asks for the RPC addresses of the servers in the region's Raft group.
    ListPeers "status.peers" {} -> Vec<String>, |_| (AnyServer, Public);

    /// Asks which regions have a live server.
    ListRegions "status.regions" {} -> Vec<String>, |_| (AnyServer, Public);

    /// Asks one server whom it knows, in all regions.
    ListMembers "status.members" {} -> Membership, |_| (AnyServer, Permission::READ_NODES);

    /// Has one server gossip with those at a host and port.
    JoinServer "gossip.join" {
        /// The host and port.
        address: String,
    } -> (), |_| (AnyServer, Permission::WRITE_AGENTS);

    /// Declares that a server is gone for good, which takes it out of its Raft group.
    ForceLeave "gossip.force-leave" {
        /// Its name and region: `alpha.global`.
        name: String;
        /// Whether it is unlisted too.
        forget: bool,
    } -> (), |_| (AnyServer, Permission::WRITE_AGENTS);

    /// Streams what an agent logs from now on.
    FollowLog "agent.log" {
        /// The least that is wanted: `trace`, `debug`, `info`, `warn` or `error`.
        level: String;
        /// The node whose agent it is.
        node: Option<NodeId>,
        /// Or the server's name or id, or `leader`. With neither it is the first server to be asked.
        server: Option<String>,
    } -> LogLine, |call| (call.target(), Permission::READ_AGENTS);

    /// Lists the region's Raft group.
    ListRaftPeers "raft.peers" {} -> Vec<RaftPeer>, |_| (Read, Management);

    /// Asks how the leader looks after the Raft group, and how that is.
    GetAutopilot "raft.autopilot" {} -> Autopilot, |_| (Read, Permission::READ_OPERATOR);

    /// Takes a server out of the Raft group.
    RemovePeer "raft.remove" {
        /// Its id or its RPC address.
        peer: String,
    } -> (), |_| (Write, Management);

    /// Makes a server the leader. The reply is the old leader and the new one.
    TransferLeadership "raft.transfer" {
        /// Its id or its RPC address.
        peer: String,
    } -> (RaftPeer, RaftPeer), |_| (Write, Management);

    /// Streams a snapshot file of the region's state.
    SaveSnapshot "snapshot.save" {;
        /// Whether the wrapping key is left out. It always is, unless the caller has a management token.
        redact: bool,
    } -> Chunk, |_| (Read, Permission::Over(Scope::Operator, Capability::SnapshotSave));

    /// Puts the state in the snapshot file that follows in place of the region's.
    RestoreSnapshot "snapshot.restore" {;
        /// Whether it goes ahead although neither the file nor a server has its wrapping key.
        allow_missing_key: bool,
    } -> Index, |_| (Write, Management);
}

impl FollowLog {
    fn target(&self) -> Route {
        let server =
            if self.server.as_deref() == Some("leader") { Route::Leader } else { AnyServer };
        self.node.map_or(server, Route::Node)
    }
}

records! {
    /// One entry of an agent's log.
    LogLine {
        /// When it was made.
        time: Timestamp,
        /// Its level, such as `WARN`.
        level: String,
        /// What it says.
        message: String,
    }

    /// How the leader looks after the Raft group, and how that is.
    Autopilot {
        /// Whether failed servers are removed.
        cleanup_dead_servers: bool,
        /// How long a new server waits for a vote.
        stabilization_time: Period,
        /// The fewest voters that are left.
        min_voters: u16,
        /// For how long a healthy server may be silent.
        last_contact_threshold: Period,
        /// How many entries of the log it may lack.
        max_trailing_logs: u64,
        /// How each server is, by its id.
        health: std::collections::BTreeMap<String, ServerHealth>,
        /// The group, each with what gossip knows of it.
        servers: Vec<(RaftPeer, Option<Member>)>,
        /// The ids of those whose state differs from the leader's, each with the index at which it did.
        diverged: std::collections::BTreeMap<String, drover_model::Index>,
    }

    /// How a server is, as its leader sees it.
    ServerHealth {
        /// Whether it is alive, in touch, up to date, and of the same state as the leader.
        is_healthy: bool,
        /// For how long it has been silent; `None` if it was never heard.
        silence: Option<Period>,
        /// The index of the last entry that it has.
        last_index: u64,
        /// That entry's term.
        last_term: u64,
        /// Since when it has been in touch, or out of it.
        stable_since: drover_model::Timestamp,
    }

    /// One server's view of all.
    Membership {
        /// The id of the server whose view it is.
        viewer: u64,
        /// The servers, by region and name.
        members: Vec<Member>,
    }

    /// A server of a Raft group.
    RaftPeer {
        /// Its id.
        id: String,
        /// Its name and region, if gossip knows it.
        name: Option<String>,
        /// Its RPC address.
        address: String,
        /// Whether it leads.
        is_leader: bool,
        /// Whether it counts towards a quorum.
        is_voter: bool,
    }
}

impl Autopilot {
    /// Whether the server `id` is well. A leader of 0.1 tells only whether it is alive.
    pub fn is_healthy(&self, id: &str) -> bool {
        let is_alive = |(peer, member): &(RaftPeer, Option<Member>)| {
            peer.id == id && member.as_ref().is_some_and(Member::is_alive)
        };
        self.health.get(id).map_or_else(|| self.servers.iter().any(is_alive), |it| it.is_healthy)
    }

    /// Whether all are.
    pub fn are_all_healthy(&self) -> bool {
        self.servers.iter().all(|(peer, _)| self.is_healthy(&peer.id))
    }

    /// How many more voters can fail before the quorum is lost.
    pub fn failure_tolerance(&self) -> usize {
        let voters = || self.servers.iter().map(|(peer, _)| peer).filter(|peer| peer.is_voter);
        let healthy = voters().filter(|peer| self.is_healthy(&peer.id)).count();
        healthy.saturating_sub(voters().count() / 2 + 1)
    }
}
