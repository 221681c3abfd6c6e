//! The handle of a running cluster.

use std::ops::Deref;

use drover_api::Client;

use crate::host::{Addresses, Host};
use crate::{ClusterBuilder, ClusterError};

/// A server and a node inside this process. It has all the methods of its [`Client`], such as
/// [`submit`](Client::submit), [`watch`](Client::watch), [`wait`](Client::wait) and
/// [`stop`](Client::stop).
///
/// Dropping it does what [`Cluster::shutdown`] does, and blocks the thread until that is done.
#[derive(Debug)]
#[must_use = "dropping a cluster shuts it down"]
pub struct Cluster {
    client: Client,
    url: String,
    host: Host,
}

impl Cluster {
    /// A cluster in memory, with the built-in rules and no drivers yet.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    pub(crate) fn new(host: Host, Addresses { socket, url }: Addresses) -> Self {
        Self { client: Client::new(socket), url, host }
    }

    /// A client for another task to own. Its calls fail once the cluster has ended.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Where its API is, as `NOMAD_ADDR` takes it: a `unix://` socket that only this user can
    /// reach, or else the port of [`ClusterBuilder::unauthenticated_http`].
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns if the cluster breaks down, as after a panic in a controller. [`Cluster::shutdown`]
    /// then gives the cause.
    pub async fn failed(&self) {
        self.host.ended().await;
    }

    /// Ends the cluster. It fails only if the cluster had broken down before.
    ///
    /// In memory, it stops every task, within its `kill_timeout`, and removes all files. On a
    /// folder, processes keep running and functions are dropped, for the next start to take up.
    pub async fn shutdown(self) -> Result<(), ClusterError> {
        self.host.shutdown().await
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
