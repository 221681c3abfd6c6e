//! The loop that keeps a Consul agent in sync with the registered workloads.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use drover_model::{Backoff, CheckResult, RegistryError, ServiceRegistry, Timestamp, Workload};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::ledger::Ledger;
use crate::{AgentInfo, Checks, ConsulAgent, ConsulError, Found, Owner, Registration};

const FIRST_RETRY: Duration = Duration::from_millis(250);

type Flush = oneshot::Sender<Result<(), ConsulError>>;

/// A [`ServiceRegistry`] on a Consul agent. It is cheap to clone.
///
/// It writes a change at once, retries with growing pauses while Consul is away or refuses a
/// service, and undoes changes made by others. Dropping the last clone ends the loop and leaves the
/// services registered.
///
/// Check results are those of the last reading: they are fresh while somebody waits for a change,
/// and otherwise as old as the [`repair_interval`](ConsulSyncBuilder::repair_interval).
#[derive(Clone)]
pub struct ConsulSync {
    shared: Arc<Shared>,
    flushes: mpsc::Sender<Flush>,
    _worker: Arc<JoinSet<()>>,
}

impl std::fmt::Debug for ConsulSync {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ConsulSync").field("owner", &self.shared.owner).finish_non_exhaustive()
    }
}

/// Configures the intervals of a [`ConsulSync`], and starts it.
#[must_use]
pub struct ConsulSyncBuilder(Shared);

impl std::fmt::Debug for ConsulSyncBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ConsulSyncBuilder")
            .field("owner", &self.0.owner)
            .field("repair_interval", &self.0.repair_interval)
            .field("check_interval", &self.0.check_interval)
            .finish_non_exhaustive()
    }
}

struct Shared {
    agent: Box<dyn ConsulAgent>,
    owner: Owner,
    repair_interval: Duration,
    check_interval: Duration,
    ledger: Mutex<Ledger>,
    /// Notified when the desired services have changed.
    changed: Notify,
    /// Notified when a caller begins to wait for check results.
    watched: Notify,
    /// Sent to when results may have changed. Each receiver is somebody who waits.
    readings: watch::Sender<()>,
}

impl ConsulSync {
    /// Returns a builder for a loop that keeps the services of `owner` registered in `agent`.
    pub fn builder(agent: impl ConsulAgent + 'static, owner: Owner) -> ConsulSyncBuilder {
        ConsulSyncBuilder(Shared {
            agent: Box::new(agent),
            owner,
            repair_interval: Duration::from_secs(30),
            check_interval: Duration::from_millis(250),
            ledger: Mutex::default(),
            changed: Notify::new(),
            watched: Notify::new(),
            readings: watch::Sender::new(()),
        })
    }

    /// From now on, removes the owner's services that it has not been told of.
    ///
    /// Call it once all that survived a restart has been registered again. Until then, only what
    /// is deregistered here is removed.
    pub fn remove_orphans(&self) {
        self.shared.ledger().mark_complete();
        self.shared.changed.notify_one();
    }

    /// Whether any service of `workload` has been registered with this loop.
    pub fn knows(&self, workload: &str) -> bool {
        self.shared.ledger().knows(workload)
    }

    /// Compares and writes now, and returns the first error, if there was one.
    pub async fn flush(&self) -> Result<(), ConsulError> {
        let (done, outcome) = oneshot::channel();
        let _ = self.flushes.send(done).await;
        outcome.await.unwrap_or(Err(ConsulError::Closed))
    }

    /// Waits until the sync loop has ended, which only a panic causes. Nothing syncs afterwards.
    pub async fn failed(&self) {
        self.flushes.closed().await;
    }

    /// Asks the agent about itself.
    pub async fn describe(&self) -> Result<AgentInfo, ConsulError> {
        self.shared.agent.describe().await
    }

    fn replace(&self, workload: &str, services: Vec<Registration>) {
        if self.shared.ledger().replace(workload, services) {
            self.shared.changed.notify_one();
            self.shared.readings.send_replace(());
        }
    }
}

impl ConsulSyncBuilder {
    /// Sets how often it looks for changes made by others, which is also the longest pause between
    /// retries. The default is 30 seconds.
    pub fn repair_interval(mut self, interval: Duration) -> Self {
        self.0.repair_interval = interval;
        self
    }

    /// Sets how often checks are read while somebody waits for their results, since an agent
    /// cannot announce them. The default is 250 milliseconds.
    pub fn check_interval(mut self, interval: Duration) -> Self {
        self.0.check_interval = interval;
        self
    }

    /// Starts the loop on the current tokio runtime.
    pub fn start(self) -> ConsulSync {
        let shared = Arc::new(self.0);
        let (flushes, asked) = mpsc::channel(16);
        let mut worker = JoinSet::new();
        worker.spawn(shared.clone().work(asked));
        ConsulSync { shared, flushes, _worker: Arc::new(worker) }
    }
}

#[async_trait]
impl ServiceRegistry for ConsulSync {
    async fn register(&self, workload: Workload) -> Result<(), RegistryError> {
        let services = workload.services.iter().map(|one| self.shared.owner.registrations(one));
        self.replace(&workload.id, services.collect::<Result<Vec<_>, _>>()?.concat());
        Ok(())
    }

    async fn deregister(&self, workload: &str) -> Result<(), RegistryError> {
        self.replace(workload, Vec::new());
        Ok(())
    }

    async fn report_check(&self, result: CheckResult) {
        // A first result may come before the check is registered.
        if self.shared.agent.report(&result).await.is_err_and(|error| !error.is_outage()) {
            let _the_next_run_tries_again =
                (self.flush().await, self.shared.agent.report(&result).await);
        }
    }

    async fn check_results(
        &self,
        workload: &str,
        known: Option<&[CheckResult]>,
    ) -> Vec<CheckResult> {
        let mut readings = self.shared.readings.subscribe();
        loop {
            let results = self.shared.ledger().results(workload);
            if known.is_none_or(|known| !CheckResult::same_statuses(known, &results)) {
                return results;
            }
            self.shared.watched.notify_one();
            let _ = readings.changed().await;
        }
    }
}

impl Shared {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn work(self: Arc<Self>, mut flushes: mpsc::Receiver<Flush>) {
        let mut backoff = Backoff::new(FIRST_RETRY, self.repair_interval);
        let mut next_reading = Instant::now();
        let mut next_pass = Instant::now() + self.repair_interval;
        let mut away = false;
        let mut logged = None;
        loop {
            let watched = !away && self.readings.receiver_count() > 0;
            let flush = tokio::select! {
                biased;
                Some(flush) = flushes.recv() => Some(flush),
                () = self.changed.notified(), if !away => None,
                () = sleep_until(next_pass) => None,
                () = sleep_until(next_reading), if watched => {
                    self.observe(self.agent.checks().await);
                    next_reading = Instant::now() + self.check_interval;
                    continue;
                }
                () = self.watched.notified() => continue,
            };
            let outcome = self.pass().await;
            // An unreachable Consul is no problem while there are no services to register.
            let trouble = outcome.clone().err().filter(|_| self.ledger().wants_any());
            away = trouble.as_ref().is_some_and(ConsulError::is_outage);
            let wait = if trouble.is_some() {
                backoff.next_pause()
            } else {
                backoff.reset();
                self.repair_interval
            };
            next_pass = Instant::now() + wait;
            if trouble != logged {
                match &trouble {
                    Some(error) => tracing::warn!(%error, "cannot sync services; trying again"),
                    None if outcome.is_ok() => tracing::info!("services are in sync with Consul"),
                    None => {}
                }
                logged = trouble;
            }
            if let Some(flush) = flush {
                let _ = flush.send(outcome);
            }
        }
    }

    async fn pass(&self) -> Result<(), ConsulError> {
        let (services, checks) = match tokio::try_join!(self.agent.services(), self.agent.checks())
        {
            Ok(found) => found,
            Err(error) => return Err(self.lose_touch(error)),
        };
        let found = Found { services, checks };
        let mut pass = self.ledger().begin(&found, &self.owner);
        let mut outage = None;
        for (op, reason) in &pass.ops {
            // The old checks of a service stay until its new ones are in.
            if pass.refusals.contains_key(op.service_id()) {
                continue;
            }
            tracing::trace!(%op, %reason, "writing to Consul");
            match self.agent.apply(op).await {
                Ok(()) => {}
                Err(error) if error.is_outage() => {
                    outage = Some(error);
                    break;
                }
                Err(error) => drop(pass.refusals.insert(op.service_id().to_owned(), error)),
            }
        }
        let wrote = !pass.ops.is_empty();
        let refusal = pass.refusals.values().next().cloned();
        self.ledger().finish(pass, outage.is_some());
        if let Some(error) = outage {
            return Err(self.lose_touch(error));
        }
        self.observe(if wrote { self.agent.checks().await } else { Ok(found.checks) });
        refusal.map_or(Ok(()), Err)
    }

    fn lose_touch(&self, error: ConsulError) -> ConsulError {
        self.observe(Err(error.clone()));
        error
    }

    fn observe(&self, checks: Result<Checks, ConsulError>) {
        self.ledger().observe(checks, Timestamp::now(), Instant::now());
        self.readings.send_replace(());
    }
}
