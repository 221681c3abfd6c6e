//! Follows an allocation's progress into the store and out as reports, off the tasks' path.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;

use crate::AllocContext;
use crate::store::format;

const RETRY: Duration = Duration::from_secs(1);

pub(super) struct ProgressWriter {
    context: AllocContext,
    /// The last revision whose write was tried, and whether it succeeded.
    written: watch::Sender<(u64, bool)>,
}

impl ProgressWriter {
    pub(super) fn new(context: AllocContext) -> Self {
        Self { context, written: watch::Sender::new((0, false)) }
    }

    /// Waits until the store has had all that has happened so far, and tells whether it kept it.
    pub(super) async fn stored(&self) -> bool {
        let revision = self.context.0.progress.borrow().revision;
        let mut written = self.written.subscribe();
        written.wait_for(|written| written.0 >= revision).await.is_ok_and(|written| written.1)
    }

    pub(super) async fn store_changes(&self) -> Infallible {
        loop {
            let changed = self.context.changed();
            let written = store(&self.context).await;
            self.written.send_replace(written);
            if written.1 {
                changed.await;
            } else {
                let _ = tokio::time::timeout(RETRY, changed).await;
            }
        }
    }

    pub(super) async fn report_changes(&self) -> Infallible {
        let mut last = None;
        loop {
            let changed = self.context.changed();
            let report = self.context.report();
            if last.as_ref() != Some(&report) {
                (self.context.0.runtime.0.on_report)(report.clone());
                last = Some(report);
            }
            changed.await;
        }
    }
}

/// Writes the record, and returns its revision and whether that worked.
pub(super) async fn store(context: &AllocContext) -> (u64, bool) {
    let (revision, alloc, record) = {
        let progress = context.0.progress.borrow();
        let alloc = context.alloc();
        (progress.revision, alloc.id, format::encode(&alloc, &progress))
    };
    let stored = match record {
        Ok(record) => context.0.runtime.0.store.put(alloc, record).await.map_err(|e| e.to_string()),
        Err(error) => Err(error.to_string()),
    };
    let stored =
        stored.inspect_err(|error| tracing::error!(%alloc, error, "cannot store a record"));
    (revision, stored.is_ok())
}
