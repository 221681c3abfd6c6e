//! The current state, shared between one writer and any number of readers and watchers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drover_model::{Change, Index};
use tokio::sync::{oneshot, watch};

use crate::tables::Outcomes;
use crate::{Applied, ApplyError, Request, State, Topic};

/// The state after some writes, and what those writes did.
#[derive(Clone, Debug)]
pub struct Update {
    /// The state after the writes.
    pub state: Arc<State>,
    /// The changes that the writes made, in order.
    pub changes: Arc<[Change]>,
    /// Each write's index, and its part of `changes`.
    writes: Arc<[(Index, Range<usize>)]>,
}

impl Update {
    /// The changes, grouped by the index of the write that made them.
    pub fn writes(&self) -> impl Iterator<Item = (Index, &[Change])> {
        self.writes
            .iter()
            .filter_map(|(index, part)| Some((*index, self.changes.get(part.clone())?)))
    }
}

type Follower = Box<dyn FnMut(&Update) -> bool + Send>;

#[derive(Default)]
struct Shared {
    current: Mutex<Arc<State>>,
    /// Dropping a topic's sender is what wakes its watchers.
    watched: Mutex<HashMap<Topic, watch::Sender<()>>>,
    followers: Mutex<Vec<Follower>>,
    /// Those who wait for the state at one index.
    awaited: Mutex<Vec<(Index, oneshot::Sender<Arc<State>>)>>,
}

impl Shared {
    /// Gives `state` to those who wait for it, and lets go of those whom it has passed.
    fn offer(&self, state: &State) {
        let mut awaited = lock(&self.awaited);
        let due =
            awaited.extract_if(.., |(index, sender)| *index <= state.index || sender.is_closed());
        for (_, sender) in due.filter(|(index, _)| *index == state.index) {
            let _may_have_gone = sender.send(Arc::new(state.clone()));
        }
    }
}

/// Reads and watches the state. Clones share it.
#[derive(Clone, Default)]
pub struct Store(Arc<Shared>);

/// Nothing is left half done under these locks, so one that a panic has poisoned is still sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    /// The state as it is now. It never changes, and holding it blocks nobody.
    pub fn snapshot(&self) -> Arc<State> {
        Arc::clone(&lock(&self.0.current))
    }

    /// The state, as soon as `topic` has changed in a write after `seen`.
    pub async fn changed(&self, topic: &Topic, seen: Index) -> Arc<State> {
        loop {
            // Watching first means that no write can slip in between the look and the wait.
            let mut watcher = Watcher::new(&self.0, topic);
            let state = self.snapshot();
            if state.index_of(topic) > seen {
                return state;
            }
            drop(state);
            let _woken_by_drop = watcher.receiver.changed().await;
        }
    }

    /// The state at exactly `index`, once that is reached. `None` if the writer is or goes past it.
    pub async fn at(&self, index: Index) -> Option<Arc<State>> {
        let (sender, reached) = oneshot::channel();
        // Asking first means that no write can slip in between the look and the wait.
        lock(&self.0.awaited).push((index, sender));
        self.0.offer(&self.snapshot());
        reached.await.ok()
    }

    /// Calls `follower` with a [`Change::Reset`] now, and then with every update until it returns
    /// `false`. It runs on the writer's thread, so it should only hand the update on.
    pub fn follow(&self, mut follower: impl FnMut(&Update) -> bool + Send + 'static) {
        let mut followers = lock(&self.0.followers);
        let state = self.snapshot();
        let writes = [(state.index(), 0..1)].into();
        if follower(&Update { state, changes: [Change::Reset].into(), writes }) {
            followers.push(Box::new(follower));
        }
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").field("index", &self.snapshot().index()).finish()
    }
}

struct Watcher<'a> {
    shared: &'a Shared,
    topic: &'a Topic,
    receiver: watch::Receiver<()>,
}

impl<'a> Watcher<'a> {
    fn new(shared: &'a Shared, topic: &'a Topic) -> Self {
        let receiver = lock(&shared.watched).entry(topic.clone()).or_default().subscribe();
        Self { shared, topic, receiver }
    }
}

impl Drop for Watcher<'_> {
    /// The last watcher of a topic that never changed takes its entry along.
    fn drop(&mut self) {
        let mut watched = lock(&self.shared.watched);
        let is_last = |sender: &watch::Sender<()>| {
            sender.receiver_count() == 1 && self.receiver.has_changed().is_ok()
        };
        if watched.get(self.topic).is_some_and(is_last) {
            watched.remove(self.topic);
        }
    }
}

/// The one handle that changes a [`Store`]. Used alone it keeps the state in memory only.
#[derive(Debug, Default)]
pub struct Writer {
    store: Store,
    pub(crate) draft: State,
    outcomes: Outcomes,
    unpublished: Vec<Change>,
    unpublished_writes: Vec<(Index, Range<usize>)>,
}

impl Writer {
    /// A writer of an empty state.
    pub fn new() -> Self {
        Self::default()
    }

    /// The readers' side.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Applies `request` as the next write, and shows the result to readers.
    pub fn apply(&mut self, request: Request) -> Result<Applied, ApplyError> {
        let index = Index(self.draft.index.0 + 1);
        let term = request.term.unwrap_or(0);
        let result = self.stage(index, term, request);
        self.publish();
        result
    }

    /// Puts `state` in place of everything, and shows it to readers.
    pub fn restore(&mut self, state: State) {
        self.outcomes = Outcomes::of(&state.requests);
        self.draft = state;
        self.unpublished = vec![Change::Reset];
        self.unpublished_writes = vec![(self.draft.index, 0..1)];
        self.publish();
    }

    pub(crate) fn stage(
        &mut self,
        index: Index,
        term: u64,
        request: Request,
    ) -> Result<Applied, ApplyError> {
        self.store.0.offer(&self.draft);
        let start = self.unpublished.len();
        let result =
            self.draft.apply(index, term, request, &mut self.outcomes, &mut self.unpublished);
        self.unpublished_writes.push((self.draft.index, start..self.unpublished.len()));
        result
    }

    pub(crate) fn publish(&mut self) {
        let shared = &self.store.0;
        let update = Update {
            state: Arc::new(self.draft.clone()),
            changes: std::mem::take(&mut self.unpublished).into(),
            writes: std::mem::take(&mut self.unpublished_writes).into(),
        };
        // Held from here on, so that a new follower gets this update either in its reset or after it.
        let mut followers = lock(&shared.followers);
        let outdated = std::mem::replace(&mut *lock(&shared.current), Arc::clone(&update.state));
        shared.offer(&update.state);
        if !update.changes.is_empty() {
            followers.retain_mut(|follower| follower(&update));
        }
        drop(followers);

        let mut watched = lock(&shared.watched);
        for change in update.changes.iter() {
            if matches!(change, Change::Reset) || watched.is_empty() {
                watched.clear();
                break;
            }
            Topic::of(change, |topic| drop(watched.remove(&topic)));
        }
        drop((watched, outdated));
    }
}
