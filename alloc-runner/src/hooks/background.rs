//! Work that goes on beside a task.

use tokio::task::AbortHandle;

/// A future that runs until this is dropped, as it is with the hook that holds it.
#[derive(Debug)]
pub struct BackgroundTask(AbortHandle);

impl BackgroundTask {
    /// Starts `work` on the current tokio runtime. If it panics, the allocation whose hook or
    /// driver has started it fails.
    pub fn start(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(crate::panics::owned(work)).abort_handle())
    }
}

impl Drop for BackgroundTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}
