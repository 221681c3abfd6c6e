//! Removing the images that this node has fetched, once nothing has used them for a while.
//!
//! They are known by their ids, since a tag moves on to the next image, and written down, so that
//! a restarted agent still knows which are its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use drover_model::AllocId;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{Notify, RwLock, RwLockReadGuard};
use tokio::time::{Instant, timeout_at};

use super::answers::ImageInfo;
use super::engine::{Engine, Refusal};
use super::record::replace_file;
use crate::BackgroundTask;

const FORMAT: u32 = 1;
/// The retry delay when another container uses the image, or the engine is unreachable.
const RETRY: Duration = Duration::from_secs(60);

/// The tags of images, by their ids.
pub(super) type Tags = BTreeMap<String, BTreeSet<String>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    format: u32,
    /// With the tags that this node has brought.
    images: Tags,
}

#[derive(Debug, Default)]
struct State {
    images: Tags,
    /// When each of them may go.
    due: BTreeMap<String, Instant>,
    /// The image of each task that runs or is about to.
    claims: BTreeMap<(AllocId, String), String>,
}

#[derive(Debug)]
struct Shared {
    engine: Engine,
    file: PathBuf,
    delay: Duration,
    state: Mutex<State>,
    changed: Notify,
    /// Held while an image is removed, so that no task counts on one that is half gone.
    removal: RwLock<()>,
}

#[derive(Debug)]
pub(super) struct Collector {
    shared: Arc<Shared>,
    worker: OnceLock<BackgroundTask>,
}

fn texts(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter().map(String::as_str).filter(|name| !name.starts_with("<none>"))
}

impl Collector {
    pub(super) fn new(engine: Engine, file: PathBuf, delay: Duration) -> Self {
        let (state, changed, removal) = Default::default();
        let shared = Shared { engine, file, delay, state, changed, removal };
        Self { shared: Arc::new(shared), worker: OnceLock::new() }
    }

    /// Takes up what an earlier agent has written down. Only the first call does anything.
    pub(super) fn start(&self) {
        self.worker.get_or_init(|| {
            let images = self.shared.read().unwrap_or_else(|error| {
                let file = self.shared.file.display();
                tracing::warn!(%error, "cannot use {file}, so images that were pulled earlier stay");
                Tags::new()
            });
            let due = images.keys().map(|id| (id.clone(), self.shared.after_delay())).collect();
            *self.shared.state() = State { images, due, claims: BTreeMap::new() };
            BackgroundTask::start(Arc::clone(&self.shared).work())
        });
    }

    /// All that the engine has, for [`note_fetched`](Self::note_fetched).
    pub(super) async fn present(&self) -> Result<Tags, Refusal> {
        let listed: Vec<ImageInfo> =
            self.shared.engine.ask(Method::GET, "images/json", None).await?;
        Ok(listed
            .into_iter()
            .map(|it| (it.id, texts(&it.tags).map(Into::into).collect()))
            .collect())
    }

    /// Records a pulled image for later removal, unless the engine had it `before` from elsewhere.
    pub(super) fn note_fetched(&self, image: &ImageInfo, before: &Tags) {
        self.start();
        let id = image.id.as_str();
        let mut state = self.shared.state();
        let known = before.get(id);
        if known.is_some() && !state.images.contains_key(id) {
            return;
        }
        let new = texts(&image.tags).filter(|tag| known.is_none_or(|all| !all.contains(*tag)));
        state.images.entry(id.into()).or_default().extend(new.map(Into::into));
        state.due.insert(id.into(), self.shared.after_delay());
        self.shared.write(&state);
        self.shared.changed.notify_one();
    }

    /// No image is removed while this is held.
    pub(super) async fn pause(&self) -> RwLockReadGuard<'_, ()> {
        self.shared.removal.read().await
    }

    /// Keeps the image `id` for a task, until that claims another or releases it.
    pub(super) fn claim(&self, alloc: AllocId, task: &str, id: &str) {
        self.start();
        let mut state = self.shared.state();
        let earlier = state.claims.insert((alloc, task.into()), id.into());
        self.postpone(&mut state, earlier);
    }

    /// Releases the image of `task`, or with `None` the images of all the allocation's tasks.
    pub(super) fn release(&self, alloc: AllocId, task: Option<&str>) {
        let mut state = self.shared.state();
        let is_meant = |(owner, name): &(AllocId, String), _: &mut String| {
            *owner == alloc && task.is_none_or(|task| task == name)
        };
        let ids = Vec::from_iter(state.claims.extract_if(.., is_meant).map(|(_, id)| id));
        self.postpone(&mut state, ids);
    }

    fn postpone(&self, state: &mut State, ids: impl IntoIterator<Item = String>) {
        for id in ids.into_iter().filter(|id| state.images.contains_key(id)) {
            state.due.insert(id, self.shared.after_delay());
            self.shared.changed.notify_one();
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn after_delay(&self) -> Instant {
        Instant::now() + self.delay
    }

    fn read(&self) -> io::Result<Tags> {
        let stored: Stored = match std::fs::read(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Stored::default(),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        if stored.format > FORMAT {
            return Err(io::Error::other("a newer release has written it"));
        }
        Ok(stored.images)
    }

    fn write(&self, state: &State) {
        let stored = Stored { format: FORMAT, images: state.images.clone() };
        let folder = self.file.parent().map_or(Ok(()), std::fs::create_dir_all);
        if let Err(error) = folder.and_then(|()| replace_file(&self.file, &stored)) {
            let file = self.file.display();
            tracing::warn!(%error, "cannot write {file}, so a restart may leave images behind");
        }
    }

    /// The image that no task has and that is due first.
    fn next(&self) -> Option<(Instant, String)> {
        let state = self.state();
        let claimed: BTreeSet<&String> = state.claims.values().collect();
        let idle = state.due.iter().filter(|(id, _)| !claimed.contains(id));
        idle.map(|(id, due)| (*due, id.clone())).min()
    }

    async fn work(self: Arc<Self>) {
        loop {
            match self.next() {
                Some((due, _)) if due <= Instant::now() => self.collect_next().await,
                Some((due, _)) => drop(timeout_at(due, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    async fn collect_next(&self) {
        let _alone = self.removal.write().await;
        // A task may have claimed it during that wait.
        let Some((_, id)) = self.next().filter(|(due, _)| *due <= Instant::now()) else { return };
        let id = id.as_str();
        let tags = self.state().images.get(id).cloned().unwrap_or_default();
        let is_done = self.remove(id, &tags).await.unwrap_or_else(|refusal| {
            tracing::debug!(%refusal, "cannot remove the image {id}");
            false
        });
        let mut state = self.state();
        if is_done {
            state.images.remove(id);
            state.due.remove(id);
            self.write(&state);
        } else {
            state.due.insert(id.into(), Instant::now() + self.delay.max(RETRY));
        }
    }

    /// False if a container has it. One that somebody has given another tag only loses `own_tags`.
    async fn remove(&self, id: &str, own_tags: &BTreeSet<String>) -> Result<bool, Refusal> {
        let image: ImageInfo =
            match self.engine.ask(Method::GET, &format!("images/{id}/json"), None).await {
                Err(refusal) if refusal.is_not_found() => return Ok(true),
                found => found?,
            };
        if !self.engine.containers(&json!({ "ancestor": [id] })).await?.is_empty() {
            return Ok(false);
        }
        let (mut names, others): (Vec<&str>, Vec<&str>) =
            texts(&image.tags).partition(|tag| own_tags.contains(*tag));
        if others.is_empty() {
            names.extend(texts(&image.digests).chain([id]));
        }
        for name in names {
            match self.engine.call(Method::DELETE, &format!("images/{name}")).await {
                Err(refusal) if !refusal.is_not_found() => return Err(refusal),
                _ => {}
            }
        }
        Ok(true)
    }
}
