//! Finding a server whose state is not the leader's, by digests of both at one index.
//!
//! Nothing is written for it. A digest is made on a thread of its own, from a state that never changes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use drover_model::Index;
use drover_rpc::CallError;
use drover_rpc::calls::StateDigest;
use drover_rpc::tasks::outcome;
use drover_state::State;
use drover_state::raft::ServerId;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::pipeline::CallContext;
use crate::server::lock;
use crate::upkeep::Replicas;

/// How far past the leader's index each attempt aims. The first suits an idle cluster; a busy one
/// is past that index before the request arrives.
const LEADS: [u64; 5] = [0, 1, 16, 256, 4096];
/// How long a server waits to reach the index.
const PATIENCE: Duration = Duration::from_secs(5);
/// A new leader knows nothing of what the last one found, so it looks this soon.
const FIRST_PAUSE: Duration = Duration::from_secs(10);

impl Replicas {
    pub(super) async fn compare_regularly(&self) -> Infallible {
        let interval = self.config.digest_interval.as_duration();
        sleep(interval.min(FIRST_PAUSE)).await;
        loop {
            self.compare().await;
            sleep(interval).await;
        }
    }

    async fn compare(&self) {
        let members = self.log.members();
        lock(&self.upkeep.diverged).retain(|id, _| members.contains_key(id));
        // Another release may write the same state as other bytes.
        let is_comparable = |id: &ServerId| {
            let other = self.directory.member(*id).filter(|_| *id != self.directory.id);
            other.is_some_and(|other| other.is_alive() && other.card.version == self.config.version)
        };
        let mut left: Vec<ServerId> = members.keys().copied().filter(is_comparable).collect();
        let Some(cluster_info) = self.forming.cluster_info().await else { return };
        for lead in LEADS {
            if left.is_empty() {
                return;
            }
            let now = self.store.snapshot();
            let index = Index(now.index().0 + lead);
            let ask = async |id: ServerId| {
                let peer = self.directory.connect_to(id).await.ok()?;
                Some((id, peer.call(StateDigest::new(cluster_info.id, index)).await.ok()??))
            };
            let own = async move { if lead == 0 { Some(now) } else { self.state_at(index).await } };
            let (own, theirs) = tokio::join!(own, join_all(left.iter().copied().map(ask)));
            let theirs: Vec<(ServerId, String)> = theirs.into_iter().flatten().collect();
            let Some(own) = digest(own.filter(|_| !theirs.is_empty())).await else { continue };
            for (id, digest) in theirs {
                left.retain(|other| *other != id);
                self.note(id, index, digest == own);
            }
        }
    }

    fn note(&self, id: ServerId, index: Index, is_same: bool) {
        let mut diverged = lock(&self.upkeep.diverged);
        if is_same {
            diverged.remove(&id);
            return;
        }
        diverged.insert(id, index);
        let name =
            self.directory.member(id).map_or_else(|| id.to_string(), |found| found.card.name);
        tracing::error!(
            "the state of server {name} differs from this leader's at index {index}. Save a snapshot \
         from a server that is with the majority and restore it, which gives all servers that \
         state; and please report this"
        );
    }

    pub(crate) async fn answer_digest(
        self,
        call: StateDigest,
        _: CallContext,
    ) -> Result<Option<String>, CallError> {
        if self
            .forming
            .cluster_info()
            .await
            .is_none_or(|cluster_info| cluster_info.id != call.cluster)
        {
            return Err(CallError::denied("this server is of another cluster"));
        }
        Ok(digest(self.state_at(call.index).await).await)
    }

    async fn state_at(&self, index: Index) -> Option<Arc<State>> {
        timeout(PATIENCE, self.store.at(index)).await.ok()?
    }
}

async fn digest(state: Option<Arc<State>>) -> Option<String> {
    let state = state?;
    outcome(tokio::task::spawn_blocking(move || state.digest().to_string()).await)
}
