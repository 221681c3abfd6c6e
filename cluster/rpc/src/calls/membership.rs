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

    /// Lists the gossip members that one server knows, in all regions.
    ListMembers "status.members" {} -> Membership, |_| (AnyServer, Permission::READ_NODES);

    /// Asks one server to join the gossip pool at a host and port.
    JoinServer "gossip.join" {
        /// The host and port.
        address: String,
    } -> (), |_| (AnyServer, Permission::WRITE_AGENTS);

    /// Declares that a server is gone for good, which takes it out of its Raft group.
    ForceLeave "gossip.force-leave" {
        /// Its name and region: `alpha.global`.
        name: String;
        /// Whether the server is also removed from the member list.
        forget: bool,
    } -> (), |_| (AnyServer, Permission::WRITE_AGENTS);

    /// Streams what an agent logs from now on.
    FollowLog "agent.log" {
        /// The lowest level to stream: `trace`, `debug`, `info`, `warn` or `error`.
        level: String;
        /// The node whose agent it is.
        node: Option<NodeId>,
        /// Or a server's name or id, or `leader`. By default, the server that gets the call.
        server: Option<String>,
    } -> LogLine, |call| (call.target(), Permission::READ_AGENTS);

    /// Lists the region's Raft group.
    ListRaftPeers "raft.peers" {} -> Vec<RaftPeer>, |_| (Read, Management);

    /// Reads the autopilot's settings and the health of the Raft group.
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

    /// Replaces the region's state with the uploaded snapshot file.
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

    /// The autopilot's settings and the health of the Raft group.
    Autopilot {
        /// Whether failed servers are removed.
        cleanup_dead_servers: bool,
        /// How long a new server waits for a vote.
        stabilization_time: Period,
        /// The fewest voters that removing failed servers may leave.
        min_voters: u16,
        /// For how long a healthy server may be silent.
        last_contact_threshold: Period,
        /// How many log entries a healthy server may lag behind.
        max_trailing_logs: u64,
        /// Each server's health, by its id.
        health: std::collections::BTreeMap<String, ServerHealth>,
        /// The Raft peers, each with its gossip member if known.
        servers: Vec<(RaftPeer, Option<Member>)>,
        /// The servers whose state differs from the leader's: each id, with the index compared.
        diverged: std::collections::BTreeMap<String, drover_model::Index>,
    }

    /// A server's health, as the leader sees it.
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

    /// The gossip members, as one server sees them.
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
    /// Whether the server `id` is healthy. Under a leader of version 0.1, whether it is alive.
    pub fn is_healthy(&self, id: &str) -> bool {
        let is_alive = |(peer, member): &(RaftPeer, Option<Member>)| {
            peer.id == id && member.as_ref().is_some_and(Member::is_alive)
        };
        self.health.get(id).map_or_else(|| self.servers.iter().any(is_alive), |it| it.is_healthy)
    }

    /// Whether every server in the Raft group is healthy.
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
