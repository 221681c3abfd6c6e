//! Becoming part of a cluster: by founding it with others, or by being called into it.
//!
//! The server with the lowest id founds it, once all the expected ones have voted for
//! it. The others learn of that from its first Raft message. A server belongs to one cluster for
//! as long as it keeps its folder.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use drover_model::RequestId;
use drover_rpc::calls::{ClusterInfo, VoteForFounder, WhichCluster};
use drover_rpc::{CallError, ServerCard};
use drover_state::Writer;
use drover_state::raft::{Config, ServerId};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::transport::Network;
use super::{Identity, Storage};
use crate::ServerConfig;
use crate::ServerError;
use crate::cluster::Directory;
use crate::log::Log;
use crate::log::Replica;
use crate::parts::Failure;
use crate::parts::uses;
use crate::server::lock;

const VOTE_HOLDS: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Forming {
    /// The writer and the storage are here until the log takes them.
    unformed: tokio::sync::Mutex<(Identity, Option<(Writer, Storage)>)>,
    vote: Mutex<Option<(u64, Instant)>>,
}

impl Forming {
    pub(crate) fn new(identity: Identity, writer: Writer, storage: Storage) -> Self {
        let unformed = tokio::sync::Mutex::new((identity, Some((writer, storage))));
        Self { unformed, vote: Mutex::default() }
    }

    pub(crate) async fn cluster_info(&self) -> Option<ClusterInfo> {
        self.unformed.lock().await.0.cluster_info.clone()
    }

    pub(crate) async fn vote_for(&self, founder: u64) -> bool {
        let is_free = self.cluster_info().await.is_none();
        let mut vote = lock(&self.vote);
        let is_given =
            is_free && vote.is_none_or(|(to, since)| to == founder || since.elapsed() > VOTE_HOLDS);
        if is_given {
            *vote = Some((founder, Instant::now()));
        }
        is_given
    }
}

uses! {
    /// Makes this server part of a cluster.
    pub(crate) struct Founder {
        config: Arc<ServerConfig>,
        log: Arc<Log>,
        directory: Arc<Directory>,
        forming: Arc<Forming>,
        failure: Failure,
    }
}

impl Founder {
    /// Opens the log of a server that has one, or that founds a cluster alone.
    pub(crate) async fn reopen(&self) -> Result<(), ServerError> {
        let alone = (self.config.bootstrap_expect == 1).then(|| self.draft_cluster(&[]));
        match self.forming.cluster_info().await.or(alone) {
            Some(cluster_info) => self.enter(cluster_info).await.map(drop),
            None => Ok(()),
        }
    }

    /// Makes this server part of the cluster of `cluster_info` unless it has one. Returns its cluster's id.
    pub(super) async fn enter(&self, cluster_info: ClusterInfo) -> Result<RequestId, ServerError> {
        let founder = self.clone();
        let (answer, answered) = oneshot::channel();
        let entering = async move {
            let (identity, unopened) = &mut *founder.forming.unformed.lock().await;
            let cluster_info = identity.cluster_info.get_or_insert(cluster_info).clone();
            let id = cluster_info.id;
            let Some((writer, storage)) = unopened.take() else { return Ok(id) };
            let network = Network::new(Arc::clone(&founder.directory), cluster_info.clone());
            let mut identity = identity.clone();
            let opened = tokio::task::spawn_blocking(move || {
                open_log(&mut identity, &cluster_info, writer, &storage, network)
            })
            .await;
            let replica = opened.map_err(|error| ServerError::Internal(error.to_string()))??;
            founder.directory.hear_of_members(&replica.status().borrow().members);
            founder.log.set(replica);
            Ok(id)
        };
        // On a task of its own, so that a caller who gives up does not leave it half done.
        let entering = async move { drop(answer.send(entering.await)) };
        self.directory.tasks().spawn(&Handle::current(), "opening the log", entering);
        answered.await.map_err(|_| ServerError::Internal("the log was not opened".to_owned()))?
    }
}

fn open_log(
    identity: &mut Identity,
    cluster_info: &ClusterInfo,
    writer: Writer,
    storage: &Storage,
    network: Network,
) -> Result<Replica, ServerError> {
    let founders = cluster_info
        .founders
        .iter()
        .filter_map(|(id, address)| Some((ServerId::new(*id)?, address)));
    let is_founder = founders.clone().any(|(id, _)| id == identity.id);
    let config = Config::new(identity.id).bootstrap(founders.filter(|_| is_founder));
    let store = storage.open()?;
    if !std::mem::replace(&mut identity.has_log, true) {
        identity.save()?;
    }
    let replica = Replica::start(config, writer, store, network);
    replica.map_err(|failure| ServerError::Log(Arc::new(failure)))
}

impl Founder {
    fn draft_cluster(&self, others: &[ServerCard]) -> ClusterInfo {
        let mut cluster_info = ClusterInfo {
            id: RequestId::random(&mut rand::rng()),
            region: self.config.region.clone(),
            founders: others.iter().map(|card| (card.id, card.rpc_address.clone())).collect(),
        };
        cluster_info.founders.push((self.directory.id.get(), self.directory.address.clone()));
        cluster_info
    }

    /// Founds the cluster if that falls to this server, and returns once it has one either way.
    pub(crate) async fn found(self) {
        let mut members = self.directory.gossip.members();
        let mut said = String::new();
        while self.config.bootstrap_expect > 0 && self.forming.cluster_info().await.is_none() {
            match self.gather().await {
                Ok(cluster_info) => {
                    tracing::info!(
                        "founding region {:?} with {} servers",
                        cluster_info.region,
                        cluster_info.founders.len()
                    );
                    return self
                        .enter(cluster_info)
                        .await
                        .map_or_else(|error| self.failure.report(error), drop);
                }
                Err(reason) if reason.to_string() != said => {
                    said = reason.to_string();
                    tracing::info!("no cluster yet: {said}");
                }
                Err(_) => {}
            }
            let _either_way = tokio::time::timeout(RETRY, members.changed()).await;
        }
    }

    async fn gather(&self) -> Result<ClusterInfo, CallError> {
        let own = self.directory.id.get();
        let expect = self.config.bootstrap_expect;
        let region = &self.config.region;
        let mut others = self.directory.others_in(region);
        for card in &others {
            if self
                .directory
                .connect(&card.rpc_address, region)
                .await?
                .call(WhichCluster::new())
                .await?
                .is_some()
            {
                return Err(CallError::invalid(format!(
                    "{} is in one, whose leader is to add this server",
                    card.name
                )));
            } else if ![0, expect].contains(&card.expect) {
                return Err(CallError::invalid(format!(
                    "{} expects {} servers, and this one {expect}",
                    card.name, card.expect
                )));
            }
        }
        others.retain(|card| card.expect == expect);
        others.sort_by_key(|card| card.id);
        if others.len() + 1 < expect.into() {
            return Err(CallError::invalid(format!(
                "{} of {expect} servers are here",
                others.len() + 1
            )));
        } else if let Some(lower) = others.first().filter(|card| card.id < own) {
            return Err(CallError::invalid(format!("{} is to found it", lower.name)));
        }
        others.truncate(usize::from(expect) - 1);
        let mut is_agreed = self.forming.vote_for(own).await;
        for card in &others {
            is_agreed = is_agreed
                && self
                    .directory
                    .connect(&card.rpc_address, region)
                    .await?
                    .call(VoteForFounder::new(own))
                    .await?;
        }
        is_agreed
            .then(|| self.draft_cluster(&others))
            .ok_or_else(|| CallError::invalid("another server is about to found it"))
    }
}
