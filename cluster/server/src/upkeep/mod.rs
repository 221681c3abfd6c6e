//! What a server does beside its calls to keep the replicas sound.

mod digests;
mod restores;

use crate::ServerConfig;
use crate::cluster::Directory;
use crate::cluster::Forming;
use crate::log::Log;
use crate::parts::uses;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use drover_model::Index;
use drover_state::Store;
use drover_state::raft::ServerId;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Upkeep {
    /// While this server leads: the servers whose state differed from its own, and at which index.
    pub(crate) diverged: Mutex<BTreeMap<ServerId, Index>>,
    /// Held while a restore's pieces go into the log.
    restoring: tokio::sync::Mutex<()>,
    restore_abandoned: Notify,
}

uses! {
    /// Keeps the replicas sound.
    pub(crate) struct Replicas {
        config: Arc<ServerConfig>,
        store: Store,
        log: Arc<Log>,
        directory: Arc<Directory>,
        forming: Arc<Forming>,
        upkeep: Arc<Upkeep>,
    }
}

impl Replicas {
    /// Does the upkeep whenever this server leads.
    pub(crate) async fn run(self) {
        let mut status = self.log.status().await;
        while let Ok(term) = status.wait_for(|now| now.ready).await.map(|now| now.term) {
            let is_over =
                async { status.wait_for(|now| !now.ready || now.term != term).await.is_ok() };
            tokio::select! {
                _ = is_over => {}
                never = self.compare_regularly() => match never {},
                never = self.drop_abandoned(term) => match never {},
            }
            crate::server::lock(&self.upkeep.diverged).clear();
        }
    }
}
