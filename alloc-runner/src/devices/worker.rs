//! The thread that one provider runs on.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use super::inventory::shortened;
use super::{DeviceProvider, Inventory, ProviderError};
use crate::panics::catch;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A thread that is blocked cannot drop the calls that have timed out, so they would pile up.
const MAX_CALLS: usize = 256;

/// Dropping it ends the thread, without waiting for that.
pub(super) struct Worker {
    pub(super) name: String,
    provider: Arc<dyn DeviceProvider>,
    runtime: Handle,
    calls: Arc<Semaphore>,
    _stop: oneshot::Sender<()>,
}

impl Worker {
    pub(super) fn start(
        name: String,
        provider: Arc<dyn DeviceProvider>,
        inventory: Inventory,
    ) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (started, handle) = std::sync::mpsc::channel();
        let watching = keep_watching(Arc::clone(&provider), inventory);
        std::thread::Builder::new().name("drover-devices".into()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    runtime.spawn(watching);
                    let _caller_waits = started.send(Ok(runtime.handle().clone()));
                    let _only_ever_closed = runtime.block_on(stopped);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        let runtime = handle.recv().map_err(io::Error::other)??;
        let calls = Arc::new(Semaphore::new(MAX_CALLS));
        Ok(Self { name, provider, runtime, calls, _stop: stop })
    }

    /// Runs `call` on the provider's thread. The error is the cause, for an operator.
    pub(super) async fn call<T, F>(
        &self,
        timeout: Duration,
        call: impl FnOnce(Arc<dyn DeviceProvider>) -> F,
    ) -> Result<T, String>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, ProviderError>> + Send + 'static,
    {
        let work = call(Arc::clone(&self.provider));
        let answer = async {
            let permit = Arc::clone(&self.calls).acquire_owned().await.ok()?;
            // It cancels the call when it is dropped.
            let mut running = JoinSet::new();
            let work = async move {
                let _permit = permit;
                outcome(work).await
            };
            running.spawn_on(work, &self.runtime);
            running.join_next().await?.ok()
        };
        match tokio::time::timeout(timeout, answer).await {
            Ok(answer) => answer.unwrap_or_else(|| Err("it has stopped".into())),
            Err(_) => Err(format!("it has not answered within {timeout:?}")),
        }
    }
}

async fn outcome<T>(work: impl Future<Output = Result<T, ProviderError>>) -> Result<T, String> {
    let caught = catch(work).await.map_err(|text| format!("it has panicked: {text}"));
    let answer = caught.and_then(|answer| answer.map_err(|error| error.to_string()));
    answer.map_err(|cause| shortened(&cause))
}

async fn keep_watching(provider: Arc<dyn DeviceProvider>, inventory: Inventory) {
    let mut pause = FIRST_PAUSE;
    loop {
        let started = Instant::now();
        let watching = async { provider.watch(inventory.clone()).await };
        let Err(cause) = outcome(watching).await else { return };
        inventory.fail(&cause);
        if started.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
