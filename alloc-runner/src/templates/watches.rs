//! One series of reads for each query, however many templates make it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;

use super::certificates::Certificates;
use super::limits::Limits;
use super::settings::{Retry, TemplateSettings};
use super::source::{Files, Query, TemplateSource};
use crate::{BackgroundTask, TaskContext};

/// The least time between two reads, for a source whose answers do not wait.
const PACE: Duration = Duration::from_millis(100);

#[derive(Clone, Default, PartialEq)]
pub(super) struct Known {
    /// `None` before the first answer. It outlasts an outage.
    pub(super) answer: Option<Option<Arc<Value>>>,
    pub(super) trouble: Option<String>,
    /// Whether it has failed more often than the node's settings allow.
    pub(super) is_given_up: bool,
}

type Readers = Arc<Mutex<Vec<Weak<TaskContext>>>>;

struct Watch {
    known: watch::Receiver<Known>,
    readers: Readers,
    _reading: BackgroundTask,
}

/// A template's share of a watch, which ends with the last of them.
pub(super) struct Share {
    pub(super) known: watch::Receiver<Known>,
    _held: (Arc<Watch>, Arc<TaskContext>),
}

pub(super) struct Watches {
    pub(super) limits: Limits,
    pub(super) settings: TemplateSettings,
    pub(super) files: Files,
    sources: Vec<Arc<dyn TemplateSource>>,
    live: Mutex<HashMap<(Query, String), Weak<Watch>>>,
}

impl Watches {
    pub(super) fn new(
        mut sources: Vec<Arc<dyn TemplateSource>>,
        limits: Limits,
        settings: TemplateSettings,
    ) -> Self {
        let files =
            Files { most_bytes: limits.bytes as u64, is_sandboxed: !settings.disable_file_sandbox };
        sources.insert(0, Arc::new(Certificates::new(sources.clone())));
        sources.push(Arc::new(files));
        Self { limits, settings, files, sources, live: Mutex::default() }
    }

    /// `None` if no source answers `query`.
    pub(super) fn join(&self, task: &TaskContext, query: &Query) -> Option<Share> {
        let (source, audience) =
            self.sources.iter().find_map(|source| Some((source, source.audience(task, query)?)))?;
        let mut live = self.live.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (query.clone(), audience);
        let reader = Arc::new(task.clone());
        if live.len() == live.capacity() {
            live.retain(|_, watch| watch.strong_count() > 0);
        }
        let watch = live.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (tell, known) = watch::channel(Known::default());
            let readers = Arc::new(Mutex::new(vec![Arc::downgrade(&reader)]));
            Arc::new(Watch {
                known,
                _reading: BackgroundTask::start(keep_reading(
                    Arc::clone(source),
                    query.clone(),
                    self.settings.retry(query.function),
                    Arc::clone(&readers),
                    tell,
                )),
                readers,
            })
        });
        watch.readers.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(&reader));
        live.insert(key, Arc::downgrade(&watch));
        Some(Share { known: watch.known.clone(), _held: (watch, reader) })
    }
}

async fn keep_reading(
    source: Arc<dyn TemplateSource>,
    query: Query,
    retry: Retry,
    readers: Readers,
    tell: watch::Sender<Known>,
) {
    let mut last = None;
    let mut failures = 0_u32;
    loop {
        // A task's rights end with it, so the newest one that still reads does the asking.
        let task = {
            let mut readers = readers.lock().unwrap_or_else(PoisonError::into_inner);
            readers.retain(|reader| reader.strong_count() > 0);
            readers.last().and_then(Weak::upgrade).map(Arc::unwrap_or_clone)
        };
        if let Some(task) = task {
            let mut known = tell.borrow().clone();
            match source.read(&task, &query, last.as_ref()).await {
                Ok(reading) => {
                    let answer = Some(reading.value.clone().map(Arc::new));
                    known = Known { answer, trouble: None, is_given_up: false };
                    last = Some(reading);
                    failures = 0;
                }
                Err(error) => {
                    last = None;
                    failures = failures.saturating_add(1);
                    known.trouble = Some(error.to_string());
                    known.is_given_up = (1..failures).contains(&retry.attempts);
                }
            }
            tell.send_if_modified(|told| std::mem::replace(told, known) != *told);
        }
        tokio::time::sleep(if failures > 0 { retry.pause(failures).max(PACE) } else { PACE }).await;
    }
}
