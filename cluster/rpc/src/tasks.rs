//! Tasks with an owner, who learns of their panic.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinError, JoinHandle};

/// A task that is aborted when this is dropped. Awaiting this resumes the task's panic.
#[derive(Debug)]
pub struct Owned<T>(JoinHandle<T>);

impl<T: Send + 'static> Owned<T> {
    /// Starts `work` on `threads`.
    pub fn spawn(threads: &Handle, work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(threads.spawn(work))
    }
}

impl<T> Future for Owned<T> {
    /// `None` if its runtime has shut down.
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        Pin::new(&mut self.0).poll(context).map(outcome)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A task's result, or `None` if it was cancelled. Resumes the panic if the task panicked.
pub fn outcome<T>(joined: Result<T, JoinError>) -> Option<T> {
    match joined.map_err(JoinError::try_into_panic) {
        Ok(done) => Some(done),
        Err(Ok(panic)) => panic::resume_unwind(panic),
        Err(Err(_cancelled)) => None,
    }
}

/// Reports panics in background tasks that nobody awaits. Clones share the report.
#[derive(Clone, Debug, Default)]
pub struct Watched(watch::Sender<Option<String>>);

impl Watched {
    /// Starts `work` on `threads`. `what` names it if it panics.
    pub fn spawn(
        &self,
        threads: &Handle,
        what: &'static str,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> AbortHandle {
        threads.spawn(self.watch(what, work)).abort_handle()
    }

    /// Like [`Self::spawn`], but returns the wrapped future for the caller to spawn.
    pub fn watch<F: Future<Output = ()>>(
        &self,
        what: &'static str,
        work: F,
    ) -> impl Future<Output = ()> + use<F> {
        self.catch(what, work).map(drop)
    }

    /// Like [`Self::watch`], but yields the result of `work`, or `None` if it panics.
    pub fn catch<F: Future>(
        &self,
        what: &'static str,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        let first = self.0.clone();
        AssertUnwindSafe(work).catch_unwind().map(move |ended| {
            let note = |panic: Box<dyn Any + Send>| {
                let message = format!("{what} has panicked: {}", text_of(&*panic));
                first.send_modify(|first| *first = first.take().or(Some(message)));
            };
            ended.map_err(note).ok()
        })
    }

    /// Waits until a watched task panics, and returns its name and panic message.
    pub async fn panicked(&self) -> String {
        let mut first = self.0.subscribe();
        loop {
            if let Some(message) = first.borrow_and_update().clone() {
                return message;
            }
            let _never_closed = first.changed().await;
        }
    }
}

/// The message of a panic.
pub fn text_of(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it gave no message")
}
