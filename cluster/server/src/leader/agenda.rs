//! Looking at things again when they change, or when their time comes.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Change, Period, Timestamp};
use drover_rpc::CallError;
use drover_state::{State, Store};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;

const RETRY: Period = Period::from_secs(1);

/// When to look again, if nothing changes before.
pub(super) type Revisit = Result<Option<Timestamp>, CallError>;

/// At most one time for each key.
pub(super) struct Timers<K> {
    by_time: BTreeSet<(Timestamp, K)>,
    by_key: BTreeMap<K, Timestamp>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: BTreeMap::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    pub(super) fn set(&mut self, key: &K, time: Option<Timestamp>) {
        if let Some(before) = self.by_key.remove(key) {
            self.by_time.remove(&(before, key.clone()));
        }
        if let Some(time) = time {
            self.by_key.insert(key.clone(), time);
            self.by_time.insert((time, key.clone()));
        }
    }

    /// How long until the first is due. A clock that is set meanwhile is noticed within a minute.
    pub(super) fn wait(&self) -> Option<std::time::Duration> {
        self.by_time
            .first()
            .map(|(time, _)| (*time - Timestamp::now()).min(Period::from_secs(60)).as_duration())
    }

    pub(super) fn take_due(&mut self, now: Timestamp) -> Option<K> {
        let key = self.by_time.first().filter(|(time, _)| *time <= now)?.1.clone();
        self.set(&key, None);
        Some(key)
    }
}

/// Runs `step` for each key that `concerns` finds in a change, and never twice at once for one.
pub(super) async fn tend<K, F>(
    store: &Store,
    mut concerns: impl FnMut(&State, &Change, &mut BTreeSet<K>) + Send + 'static,
    step: impl Fn(K) -> F,
) where
    K: Ord + Clone + Send + std::fmt::Debug + 'static,
    F: Future<Output = Revisit>,
{
    let (news, mut changed) = mpsc::unbounded_channel();
    store.follow(move |update| {
        let mut keys = BTreeSet::new();
        update.changes.iter().for_each(|change| concerns(&update.state, change, &mut keys));
        if keys.is_empty() { !news.is_closed() } else { news.send(keys).is_ok() }
    });
    let (mut due, mut busy, mut timers, mut steps) =
        (BTreeSet::<K>::new(), BTreeSet::new(), Timers::default(), FuturesUnordered::new());
    loop {
        due.extend(std::iter::from_fn(|| timers.take_due(Timestamp::now())));
        for key in due.extract_if(.., |key| busy.insert(key.clone())) {
            let stepping = step(key.clone());
            steps.push(async move { (key, stepping.await) });
        }
        let wait = timers.wait();
        tokio::select! {
            Some(keys) = changed.recv() => due.extend(keys),
            Some((key, revisit)) = steps.next() => {
                busy.remove(&key);
                // Mostly a fence: the thing has changed, and is looked at again anyway.
                let retry = |error: CallError| {
                    tracing::debug!("a step for {key:?} has failed: {error}");
                    Some(Timestamp::now() + RETRY)
                };
                timers.set(&key, revisit.unwrap_or_else(retry));
            }
            () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
            else => return,
        }
    }
}
