//! Dropping the pieces of a restore that was given up, which would stay in memory and in every snapshot.

use crate::upkeep::Replicas;
use std::convert::Infallible;
use std::time::Duration;

use drover_state::command::RestorePiece;
use tokio::sync::MutexGuard;

use super::Upkeep;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A restore whose pieces are going into the log. To drop it is to give it up.
pub(crate) struct UnderWay<'a> {
    upkeep: &'a Upkeep,
    is_finished: bool,
    _alone: MutexGuard<'a, ()>,
}

impl Upkeep {
    /// Waits for any other restore.
    pub(crate) async fn begin_restore(&self) -> UnderWay<'_> {
        UnderWay { upkeep: self, is_finished: false, _alone: self.restoring.lock().await }
    }
}

impl UnderWay<'_> {
    pub(crate) fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.upkeep.restore_abandoned.notify_one();
        }
    }
}

impl Replicas {
    /// For the leader of `term`. It begins with what an earlier leader has left.
    pub(super) async fn drop_abandoned(&self, term: u64) -> Infallible {
        // A piece of this server's own may still be in the log, where the state does not show it.
        let mut is_own = false;
        loop {
            let alone = self.upkeep.restoring.lock().await;
            if is_own || self.store.snapshot().is_restoring() {
                if let Err(error) = self.log.decide(term, RestorePiece::abandon()).await {
                    tracing::warn!("cannot yet drop a restore that was given up: {error}");
                    drop(alone);
                    tokio::time::sleep(RETRY_PAUSE).await;
                    continue;
                }
                tracing::warn!(
                    "a restore was given up before its end, and what was left of it is dropped"
                );
            }
            drop(alone);
            self.upkeep.restore_abandoned.notified().await;
            is_own = true;
        }
    }
}
