//! Becoming part of a cluster: by founding it with others, or by being called into it.
//!
//! The server with the lowest id founds it, once all the expected ones have pledged themselves to
//! it. The others learn of that from its first Raft message. A server belongs to one cluster for
//! as long as it keeps its folder.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use drover_model::RequestId;
use drover_rpc::calls::{Charter, Pledge, WhichCluster};
use drover_rpc::{CallError, ServerCard};
use drover_state::Writer;
use drover_state::raft::{Config, FileStore, MemoryStore, ServerId};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Identity;
use super::transport::Network;
use crate::ServerError;
use crate::log::Replica;
use crate::metrics::TimedWriter;
use crate::server::{Core, lock};

const PLEDGE_HOLDS: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Forming {
    /// The writer is here until the log takes it.
    unformed: tokio::sync::Mutex<(Identity, Option<Writer>)>,
    pledged: Mutex<Option<(u64, Instant)>>,
}

impl Forming {
    pub(crate) fn new(identity: Identity, writer: Writer) -> Self {
        Self {
            unformed: tokio::sync::Mutex::new((identity, Some(writer))),
            pledged: Mutex::default(),
        }
    }

    pub(crate) async fn charter(&self) -> Option<Charter> {
        self.unformed.lock().await.0.charter.clone()
    }

    pub(crate) async fn pledge(&self, founder: u64) -> bool {
        let is_free = self.charter().await.is_none();
        let mut pledged = lock(&self.pledged);
        let is_given = is_free
            && pledged.is_none_or(|(to, since)| to == founder || since.elapsed() > PLEDGE_HOLDS);
        if is_given {
            *pledged = Some((founder, Instant::now()));
        }
        is_given
    }
}

/// Opens the log of a server that has one, or that founds a cluster alone.
pub(crate) async fn reopen(core: &Arc<Core>) -> Result<(), ServerError> {
    let alone = (core.config.bootstrap_expect == 1).then(|| draft_charter(core, &[]));
    match core.forming.charter().await.or(alone) {
        Some(charter) => enter(core, charter).await.map(drop),
        None => Ok(()),
    }
}

/// Makes this server part of the cluster of `charter` unless it has one. Returns its cluster's id.
pub(super) async fn enter(core: &Arc<Core>, charter: Charter) -> Result<RequestId, ServerError> {
    let core = Arc::clone(core);
    let (directory, (answer, answered)) = (Arc::clone(&core.directory), oneshot::channel());
    let entering = async move {
        let (identity, writer) = &mut *core.forming.unformed.lock().await;
        let charter = identity.charter.get_or_insert(charter).clone();
        let (id, Some(writer)) = (charter.id, writer.take()) else { return Ok(charter.id) };
        let (network, mut identity) =
            (Network::new(Arc::clone(&core.directory), charter.clone()), identity.clone());
        let writer = TimedWriter(writer, Arc::clone(&core.log.apply_times));
        let opened =
            tokio::task::spawn_blocking(move || open_log(&mut identity, &charter, writer, network))
                .await;
        let replica = opened.map_err(|error| ServerError::Internal(error.to_string()))??;
        core.directory.hear_of_members(&replica.status().borrow().members);
        core.log.set(replica);
        Ok(id)
    };
    // On a task of its own, so that a caller who gives up does not leave it half done.
    let entering = async move { drop(answer.send(entering.await)) };
    directory.tasks().spawn(&Handle::current(), "opening the log", entering);
    answered.await.map_err(|_| ServerError::Internal("the log was not opened".to_owned()))?
}

fn open_log(
    identity: &mut Identity,
    charter: &Charter,
    writer: TimedWriter,
    network: Network,
) -> Result<Replica, ServerError> {
    let founders =
        charter.founders.iter().filter_map(|(id, address)| Some((ServerId::new(*id)?, address)));
    let is_founder = founders.clone().any(|(id, _)| id == identity.id);
    let config = Config::new(identity.id).bootstrap(founders.filter(|_| is_founder));
    let replica = match identity.log_folder() {
        Some(folder) => {
            let store =
                FileStore::open(&folder).map_err(|error| ServerError::data(&folder, error))?;
            if !std::mem::replace(&mut identity.has_log, true) {
                identity.save()?;
            }
            Replica::start(config, writer, store, network)
        }
        None => Replica::start(config, writer, MemoryStore::default(), network),
    };
    replica.map_err(|failure| ServerError::Log(Arc::new(failure)))
}

fn draft_charter(core: &Core, others: &[ServerCard]) -> Charter {
    let mut charter = Charter::default();
    (charter.id, charter.region) =
        (RequestId::random(&mut rand::rng()), core.config.region.clone());
    charter.founders = others.iter().map(|card| (card.id, card.rpc_address.clone())).collect();
    charter.founders.push((core.directory.id.get(), core.directory.address.clone()));
    charter
}

/// Founds the cluster if that falls to this server, and returns once it has one either way.
pub(crate) async fn found(core: Arc<Core>) {
    let (mut members, mut said) = (core.directory.gossip.members(), String::new());
    while core.config.bootstrap_expect > 0 && core.forming.charter().await.is_none() {
        match gather(&core).await {
            Ok(charter) => {
                tracing::info!(
                    "founding region {:?} with {} servers",
                    charter.region,
                    charter.founders.len()
                );
                return enter(&core, charter).await.map_or_else(|error| core.fail(error), drop);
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

async fn gather(core: &Core) -> Result<Charter, CallError> {
    let (own, expect, region) =
        (core.directory.id.get(), core.config.bootstrap_expect, &core.config.region);
    let mut others = core.directory.others_in(region);
    for card in &others {
        if core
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
    let mut is_agreed = core.forming.pledge(own).await;
    for card in &others {
        is_agreed = is_agreed
            && core
                .directory
                .connect(&card.rpc_address, region)
                .await?
                .call(Pledge::new(own))
                .await?;
    }
    is_agreed
        .then(|| draft_charter(core, &others))
        .ok_or_else(|| CallError::invalid("another server is about to found it"))
}
