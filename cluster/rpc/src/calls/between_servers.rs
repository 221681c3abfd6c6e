//! What servers ask of each other.

use drover_model::{DeploymentStatus, Index, JobKey, KeyId, RequestId, Secret};

use crate::call::{calls, records};
use crate::{Permission, Route};

calls! {
    /// Asks a server which cluster it belongs to, if any.
    WhichCluster "server.cluster" {} -> Option<ClusterInfo>, |_| (Route::AnyServer, Permission::Server);

    /// Asks a server with no cluster to vote for `founder` to bootstrap one. Votes expire.
    VoteForFounder "server.pledge" {
        /// The id of the server that asks.
        founder: u64,
    } -> bool, |_| (Route::AnyServer, Permission::Server);

    /// Streams Raft messages to a server, one in each piece of the upload.
    RaftMessages "raft.messages" {
        /// Who sends them.
        sender: RaftSender,
    } -> (), |_| (Route::AnyServer, Permission::Server);

    /// Hands over the Raft snapshot that follows.
    RaftSnapshot "raft.snapshot" {
        /// Who sends it.
        sender: RaftSender,
    } -> (), |_| (Route::AnyServer, Permission::Server);

    /// Asks for a server's state digest at a Raft index. `None` if it is past it or far behind.
    StateDigest "server.digest" {
        /// The caller's cluster.
        cluster: RequestId,
        /// The index.
        index: Index,
    } -> Option<String>, |_| (Route::AnyServer, Permission::Server);

    /// Asks how far a region has come with its copy of a multiregion job.
    RolloutProgress "rollout.progress" {
        /// The job.
        job: JobKey,
        /// The registration that all the copies share.
        rollout: RequestId,
    } -> Progress, |_| (Route::Read, Permission::Federated);

    /// Asks a server of the same cluster to store a wrapping key on its disk.
    HoldWrappingKey "server.hold-key" {
        /// The caller's cluster.
        cluster: RequestId,
        /// Which key.
        id: KeyId,
        /// The key, in Base64.
        key: Secret,
    } -> (), |_| (Route::AnyServer, Permission::Server);

    /// Asks a server of the same cluster for a wrapping key, if it has it.
    FetchWrappingKey "server.fetch-key" {
        /// The caller's cluster.
        cluster: RequestId,
        /// Which key.
        id: KeyId,
    } -> Option<Secret>, |_| (Route::AnyServer, Permission::Server);
}

records! {
    /// A cluster's identity: its id, region and founding servers.
    ClusterInfo {
        /// A unique id, which differs even between clusters with the same servers.
        id: RequestId,
        /// Its region.
        region: String,
        /// The ids and RPC addresses of the servers that it began with.
        founders: Vec<(u64, String)>,
    }

    /// The sender of Raft traffic, and whom it is meant for.
    RaftSender {
        /// Its cluster.
        #[serde(rename = "charter")]
        cluster_info: ClusterInfo,
        /// Its id.
        from: u64,
        /// Its RPC address.
        address: String,
        /// The id that it expects the receiver to have.
        to: u64,
    }

    /// A region's part in a multiregion rollout.
    Progress {
        /// Whether it has its copy of the job.
        is_registered: bool,
        /// The status of its deployment; `None` if it needs none.
        status: Option<DeploymentStatus>,
    }
}
