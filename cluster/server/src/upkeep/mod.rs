//! What a server does beside its calls to keep the replicas sound.

mod digests;
mod restores;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use drover_model::Index;
use drover_state::raft::ServerId;
use tokio::sync::Notify;

pub(crate) use self::digests::answer_digest;
use crate::server::Core;

#[derive(Default)]
pub(crate) struct Upkeep {
    /// While this server leads: those whose state was not the same as its own, and at which index.
    pub(crate) diverged: Mutex<BTreeMap<ServerId, Index>>,
    /// Held while a restore's pieces go into the log.
    restoring: tokio::sync::Mutex<()>,
    restore_abandoned: Notify,
}

/// Does the upkeep whenever this server leads.
pub(crate) async fn run(core: Arc<Core>) {
    let mut status = core.log.status().await;
    while let Ok(term) = status.wait_for(|now| now.ready).await.map(|now| now.term) {
        let is_over = async { status.wait_for(|now| !now.ready || now.term != term).await.is_ok() };
        tokio::select! {
            _ = is_over => {}
            never = digests::compare_regularly(&core) => match never {},
            never = restores::drop_abandoned(&core, term) => match never {},
        }
        crate::server::lock(&core.upkeep.diverged).clear();
    }
}
