//! Which servers there are, and what operators do to them.

use drover_model::Index;

use super::Chunk;
use crate::Permission::{Agents, Management, Nodes, Operator, Public};
use crate::Route::{AnyServer, Read, Write};
use crate::call::{calls, records};
use crate::{Level, Member};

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
    ListMembers "status.members" {} -> Membership, |_| (AnyServer, Nodes(Level::Read));

    /// Has one server gossip with those at a host and port.
    JoinServer "gossip.join" {
        /// The host and port.
        address: String,
    } -> (), |_| (AnyServer, Agents(Level::Write));

    /// Declares that a server is gone for good, which takes it out of its Raft group.
    ForceLeave "gossip.force-leave" {
        /// Its name and region: `alpha.global`.
        name: String;
        /// Whether it is unlisted too.
        forget: bool,
    } -> (), |_| (AnyServer, Agents(Level::Write));

    /// Lists the region's Raft group.
    ListRaftPeers "raft.peers" {} -> Vec<RaftPeer>, |_| (Read, Operator(Level::Read));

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
    SaveSnapshot "snapshot.save" {} -> Chunk, |_| (Read, Management);

    /// Puts the state in the snapshot file that follows in place of the region's.
    RestoreSnapshot "snapshot.restore" {} -> Index, |_| (Write, Management);
}

records! {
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
