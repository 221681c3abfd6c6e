//! One bounded list of recent events for all readers. A reader is only a position in it.

use std::collections::VecDeque;
use std::sync::Arc;

use drover_model::{Change, Index};
use drover_rpc::calls::Event;
use drover_rpc::{CallError, ErrorKind};
use drover_state::{Store, Update};
use futures_util::{Stream, stream};
use tokio::sync::watch;

use super::naming;

/// Kept whatever the buffer size, so that one burst does not drop a reader who keeps up.
const FEWEST_EVENTS: usize = 8192;

pub(crate) struct Write {
    pub(crate) index: Index,
    pub(crate) events: Vec<Event>,
}

#[derive(Default)]
struct Held {
    writes: VecDeque<Arc<Write>>,
    /// The position of the first of `writes`.
    start: usize,
    /// How many events they have.
    events: usize,
    /// How often the state has been replaced, which no event can tell.
    resets: u64,
    is_closed: bool,
}

impl Held {
    fn add(&mut self, update: &Update, fewest_writes: usize) {
        for (index, changes) in update.writes() {
            if changes.iter().any(|change| matches!(change, Change::Reset)) {
                *self =
                    Self { resets: self.resets + 1, is_closed: self.is_closed, ..Self::default() };
                continue;
            }
            let events: Vec<Event> = changes.iter().filter_map(naming::event).collect();
            self.events += events.len();
            self.writes.extend((!events.is_empty()).then(|| Arc::new(Write { index, events })));
        }
        while self.writes.len() > fewest_writes.max(1)
            && let Some(oldest) = self
                .writes
                .pop_front_if(|oldest| self.events - oldest.events.len() >= FEWEST_EVENTS)
        {
            self.start += 1;
            self.events -= oldest.events.len();
        }
    }

    /// The write at `position`, for a reader who began after this many `resets`.
    fn at(&self, position: usize, resets: u64) -> Result<Arc<Write>, CallError> {
        const REPLACED: &str = "a snapshot has replaced this server's state; read it anew";
        const TOO_SLOW: &str =
            "this stream was read too slowly, and its next events are no longer held";
        if self.is_closed {
            return Err(stopped());
        } else if self.resets != resets {
            return Err(CallError::unreachable(REPLACED));
        }
        let write = position.checked_sub(self.start).and_then(|offset| self.writes.get(offset));
        write.cloned().ok_or_else(|| CallError::new(ErrorKind::Busy, TOO_SLOW))
    }
}

fn stopped() -> CallError {
    CallError::unreachable("the server has stopped")
}

pub(crate) struct History(watch::Sender<Held>);

impl History {
    pub(crate) fn of(store: &Store, fewest_writes: usize) -> Self {
        let history = Self(watch::Sender::default());
        let sender = history.0.clone();
        store.follow(move |update| {
            sender.send_modify(|held| held.add(update, fewest_writes));
            true
        });
        history
    }

    /// Ends every stream.
    pub(crate) fn close(&self) {
        self.0.send_modify(|held| held.is_closed = true);
    }

    /// The writes from `from` on, or else from now on. An error is the last item.
    pub(crate) fn follow(
        &self,
        from: Option<Index>,
    ) -> impl Stream<Item = Result<Arc<Write>, CallError>> + use<> {
        let (position, resets) = {
            let held = self.0.borrow();
            let passed =
                held.writes.partition_point(|write| from.is_none_or(|from| write.index < from));
            (held.start + passed, held.resets)
        };
        stream::try_unfold(
            (self.0.subscribe(), position),
            move |(mut history, position)| async move {
                let has_news = |held: &Held| {
                    held.is_closed
                        || held.resets != resets
                        || held.start + held.writes.len() > position
                };
                let held = history.wait_for(has_news).await.ok();
                let next = held.map_or_else(|| Err(stopped()), |held| held.at(position, resets));
                Ok(Some((next?, (history, position + 1))))
            },
        )
    }
}
