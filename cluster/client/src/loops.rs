//! The client's loops, none of which may end while it runs.

use std::collections::HashMap;
use std::sync::Mutex;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::ClientError;
use crate::client::lock;

/// Dropping it ends them.
pub(crate) struct Loops {
    owner: Mutex<JoinSet<()>>,
    stop: CancellationToken,
    failure: watch::Receiver<Option<String>>,
}

impl Loops {
    /// Once one ends, all do: a node that cannot do its work must not go on sending heartbeats.
    pub(crate) fn start(all: Vec<(&'static str, BoxFuture<'static, ()>)>) -> Self {
        let mut loops = JoinSet::new();
        let names: HashMap<_, _> =
            all.into_iter().map(|(name, work)| (loops.spawn(work).id(), name)).collect();
        let (failed, failure) = watch::channel(None);
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let mut owner = JoinSet::new();
        owner.spawn(async move {
            let cause = match stopped.run_until_cancelled(loops.join_next_with_id()).await {
                Some(Some(Ok((id, ())))) => Some(format!("its loop for {} has ended", names[&id])),
                Some(Some(Err(error))) if error.is_panic() => {
                    Some(format!("its loop for {} has failed: {error}", names[&error.id()]))
                }
                _ => None,
            };
            loops.shutdown().await;
            if let Some(cause) = cause {
                tracing::error!("the client stops: {cause}");
                failed.send_replace(Some(cause));
            }
        });
        Self { owner: Mutex::new(owner), stop, failure }
    }

    pub(crate) async fn failed(&self) -> ClientError {
        let mut failure = self.failure.clone();
        let cause = failure.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        match cause {
            Some(cause) => ClientError::Stopped(cause),
            None => std::future::pending().await,
        }
    }

    pub(crate) async fn end(&self) {
        self.stop.cancel();
        let mut owner = std::mem::take(&mut *lock(&self.owner));
        owner.join_next().await;
    }
}
