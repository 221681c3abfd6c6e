//! A running server, client or both, with the HTTP API around them.

use std::fmt;
use std::sync::Arc;

use drover_client::Client;
use drover_consul_sync::ConsulSync;
use drover_rpc::tasks::Watched;
use drover_rpc::{Peer, ServerList};
use drover_server::Server;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::certificates::Certificates;
use crate::data_dir::DataDir;
use crate::private_socket::PrivateSocket;
use crate::{AgentBuilder, AgentConfig, AgentError};

/// A running agent. Dropping it stops it as a crash would.
pub struct Agent {
    pub(crate) parts: Arc<Parts>,
    /// The HTTP API, and the loops that keep the agent joined.
    pub(crate) tasks: JoinSet<()>,
    /// Why its node is no longer part of the cluster, once it is not.
    pub(crate) removal: watch::Receiver<Option<String>>,
    pub(crate) advertised: Option<ConsulSync>,
    /// Before `data_dir`, so that it is removed while the folder is still locked.
    pub(crate) socket: Option<PrivateSocket>,
    pub(crate) data_dir: DataDir,
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("url", &self.url()).finish_non_exhaustive()
    }
}

/// What the HTTP API needs of the agent.
pub(crate) struct Parts {
    pub(crate) config: AgentConfig,
    pub(crate) certificates: Certificates,
    /// Empty if it has no HTTP port.
    pub(crate) http_address: String,
    pub(crate) gossip_address: Option<String>,
    pub(crate) server: Option<Server>,
    pub(crate) client: Option<Client>,
    /// Set on an agent that is only a client.
    pub(crate) server_list: Option<ServerList>,
    pub(crate) servers: Peer,
    /// Learns of a panic in any of the agent's own tasks.
    pub(crate) watched: Watched,
}

impl Agent {
    /// An agent with the built-in scheduler and no drivers yet.
    pub fn builder() -> AgentBuilder {
        AgentBuilder::default()
    }

    /// Where its HTTP API is, such as `http://127.0.0.1:4646`. With no port, it is its socket.
    pub fn url(&self) -> String {
        if let Some(socket) = self.socket_url().filter(|_| self.parts.http_address.is_empty()) {
            return socket;
        }
        format!(
            "{}://{}",
            if self.parts.config.https { "https" } else { "http" },
            self.parts.http_address
        )
    }

    /// The `unix://` address of its API, if it is [embedded](AgentBuilder::embedded).
    pub fn socket_url(&self) -> Option<String> {
        self.socket.as_ref().map(PrivateSocket::url)
    }

    /// Where other servers join it, if it is a server.
    pub fn gossip_address(&self) -> Option<&str> {
        self.parts.gossip_address.as_deref()
    }

    /// Its server, if it is one.
    pub fn server(&self) -> Option<&Server> {
        self.parts.server.as_ref()
    }

    /// Its client, if it is one.
    pub fn client(&self) -> Option<&Client> {
        self.parts.client.as_ref()
    }

    /// Makes any of [`drover_rpc::calls`] without going through HTTP.
    pub fn peer(&self) -> Peer {
        self.parts.servers.clone()
    }

    /// Reads the certificates that `config` names, for the connections that follow.
    pub fn reload(&self, config: &AgentConfig) -> Result<(), AgentError> {
        self.parts.certificates.reload(config)
    }

    /// Returns once the agent can no longer do its work, with the cause.
    pub async fn failed(&self) -> AgentError {
        let client_failed = async {
            match &self.parts.client {
                Some(client) => client.failed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            error = client_failed => error.into(),
            error = self.lost_cluster() => error,
            message = self.parts.watched.panicked() => AgentError::Internal(message),
        }
    }

    /// Returns once its server has failed, or its node has been purged.
    async fn lost_cluster(&self) -> AgentError {
        match &self.parts.server {
            Some(server) => server.failed().await.into(),
            None => {
                let mut removal = self.removal.clone();
                let reason =
                    removal.wait_for(Option::is_some).await.ok().and_then(|said| said.clone());
                match reason {
                    Some(reason) => AgentError::Removed(reason),
                    None => std::future::pending().await,
                }
            }
        }
    }

    /// Stops the agent. Its tasks keep running, unless its data folder is a temporary one.
    pub async fn shutdown(self) {
        self.stop(false).await;
    }

    /// Like [`Self::shutdown`], but a server also tells the others that it is leaving for good.
    pub async fn leave(self) {
        self.stop(true).await;
    }

    async fn stop(mut self, for_good: bool) {
        if let Some(sync) = &self.advertised {
            crate::presence::withdraw(sync).await;
        }
        self.tasks.shutdown().await;
        match &self.parts.client {
            Some(client) if self.data_dir.is_temporary() => client.destroy().await,
            Some(client) => client.shutdown().await,
            None => {}
        }
        match &self.parts.server {
            Some(server) if for_good => server.leave().await,
            Some(server) => server.shutdown().await,
            None => {}
        }
    }
}
