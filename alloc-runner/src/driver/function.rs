//! A driver whose tasks are calls of an async function in this process.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use drover_model::job::{Network, Opaque};
use drover_model::{AllocId, DriverStatus};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;

use super::function_task::{FnTask, Log, Order};
use super::{Driver, DriverError, Exit, RunId, TaskHandle, TaskSpec};
use crate::{Signal, Uptime, panics};

/// The code with which a Rust program exits after a panic.
const PANIC_CODE: i32 = 101;

/// Why the function of an [`FnDriver`] has failed. `?` makes one of any error.
pub type TaskError = Box<dyn std::error::Error + Send + Sync>;

type Function<C> = dyn Fn(FnTask<C>) -> BoxFuture<'static, Result<(), TaskError>> + Send + Sync;

/// Runs each task as a call of an async function, with the task's `config` block as a `C`.
///
/// ```
/// use drover_alloc_runner::{FnDriver, FnTask};
///
/// #[derive(serde::Deserialize)]
/// #[serde(deny_unknown_fields)]
/// struct Count {
///     file: String,
/// }
///
/// let driver = FnDriver::new(async |task: FnTask<Count>| {
///     let text = tokio::fs::read_to_string(&task.config.file).await?;
///     task.log(format_args!("{} lines", text.lines().count()));
///     Ok(())
/// });
/// ```
///
/// | When | Then |
/// | --- | --- |
/// | It returns `Ok` | The task exits with 0 |
/// | It returns an error, or panics | The task exits with 1, or 101, and its `restart` block applies. The message goes to its event and its `stderr` |
/// | The task is stopped | [`FnTask::stopped`] returns. After `kill_timeout` the future is dropped |
/// | The program ends, or the driver is dropped | The future is dropped. A restored task calls the function again, so the work must be safe to repeat |
///
/// The function has the program's rights, and nothing holds it to the task's `resources`. It must
/// not block its thread, since a future can be dropped only where it awaits. A task with a `user`,
/// a `volume_mount` or a network of its own is refused.
pub struct FnDriver<C = Opaque> {
    function: Arc<Function<C>>,
    runs: Mutex<BTreeMap<RunId, Arc<Run>>>,
}

#[derive(Default)]
struct Run {
    order: watch::Sender<Order>,
    exit: watch::Sender<Option<Exit>>,
}

impl<C: DeserializeOwned + Send + 'static> FnDriver<C> {
    /// A driver that calls `function` for each run of a task.
    pub fn new<F>(function: impl Fn(FnTask<C>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), TaskError>> + Send + 'static,
    {
        Self { function: Arc::new(move |task| function(task).boxed()), runs: Mutex::default() }
    }

    /// Validates a task's `config`, without needing a node. One with a `${...}` reference is judged
    /// only when its task starts.
    pub fn validate(config: &Opaque) -> Result<(), DriverError> {
        if config.values().any(|value| value.to_string().contains("${")) {
            return Ok(());
        }
        read::<C>(config).map(drop)
    }
}

impl<C> FnDriver<C> {
    /// Nothing is left half done under this lock, so a poisoned one is still sound.
    fn runs(&self) -> MutexGuard<'_, BTreeMap<RunId, Arc<Run>>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read<C: DeserializeOwned>(config: &Opaque) -> Result<C, DriverError> {
    serde_json::from_value(Value::from_iter(config.clone()))
        .map_err(|error| DriverError::Config(format!("the `config` block is wrong: {error}")))
}

/// Refuses what only a process of its own can be given.
fn check_supported(spec: &TaskSpec) -> Result<(), DriverError> {
    let networks = || spec.alloc.group().networks.iter().chain(&spec.task.resources.networks);
    let has_dns = |network: &Network| network.dns.iter().any(|dns| *dns != Default::default());
    let asked = [
        ("a `user`", !spec.task.user.is_empty()),
        ("a `volume_mount`", !spec.task.volume_mounts.is_empty()),
        ("a network of its own", !networks().all(Network::is_host)),
        ("its own `dns`", networks().any(has_dns)),
    ];
    asked.into_iter().find(|(_, is_asked)| *is_asked).map_or(Ok(()), |(what, _)| {
        Err(DriverError::Config(format!("a task that is a function cannot have {what}")))
    })
}

#[async_trait]
impl<C: DeserializeOwned + Send + 'static> Driver for FnDriver<C> {
    async fn fingerprint(&self) -> DriverStatus {
        DriverStatus {
            detected: true,
            healthy: true,
            description: "Healthy".into(),
            ..DriverStatus::default()
        }
    }

    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError> {
        check_supported(spec)?;
        let config = read(spec.config())?;
        let stdout = Log::create(spec, "stdout").await?;
        let stderr = Log::create(spec, "stderr").await?;
        let run = Arc::new(Run::default());
        let task = FnTask {
            config,
            run: spec.run.clone(),
            env: spec.env.clone(),
            dirs: spec.dirs.clone(),
            order: run.order.subscribe(),
            stdout,
        };
        let function = Arc::clone(&self.function);
        self.runs().insert(spec.run.clone(), Arc::clone(&run));
        tokio::spawn(Arc::clone(&run).follow(async move { function(task).await }, stderr));
        Ok(run)
    }

    async fn adopt(&self, run: &RunId) -> Result<Option<Arc<dyn TaskHandle>>, DriverError> {
        Ok(self.runs().get(run).map(|run| Arc::clone(run) as _))
    }

    async fn destroy(&self, run: &RunId) -> Result<(), DriverError> {
        self.runs().remove(run);
        Ok(())
    }

    async fn sweep(&self, alloc: AllocId) -> Result<(), DriverError> {
        let runs = Vec::from_iter(self.runs().extract_if(.., |id, _| id.alloc == alloc));
        runs.iter().for_each(|(_, run)| run.tell(Order::Kill));
        join_all(runs.iter().map(|(_, run)| run.wait())).await;
        Ok(())
    }
}

impl<C> Drop for FnDriver<C> {
    /// No later driver can adopt these, and it would start each a second time.
    fn drop(&mut self) {
        self.runs().values().for_each(|run| run.tell(Order::Kill));
    }
}

impl<C> fmt::Debug for FnDriver<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FnDriver").field("runs", &self.runs().keys()).finish_non_exhaustive()
    }
}

impl Run {
    /// Runs `call` until it ends or is killed. It is dropped before the exit is known.
    async fn follow(
        self: Arc<Self>,
        call: impl Future<Output = Result<(), TaskError>>,
        stderr: Log,
    ) {
        let failed = |code, message| Exit { code, message, ..Exit::default() };
        let mut order = self.order.subscribe();
        let ended = panics::catch(async {
            tokio::select! {
                biased;
                _ = order.wait_for(|order| *order == Order::Kill) => {
                    Exit::signaled(Signal::KILL.number().into())
                }
                result = call => {
                    result.map_or_else(|error| failed(1, with_causes(&*error)), |()| Exit::code(0))
                }
            }
        });
        let exit =
            ended.await.unwrap_or_else(|text| failed(PANIC_CODE, format!("panicked: {text}")));
        if !exit.message.is_empty() {
            stderr.line(&exit.message);
        }
        self.exit.send_replace(Some(exit));
    }

    fn tell(&self, order: Order) {
        self.order.send_modify(|given| *given = order.max(*given));
    }
}

fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

#[async_trait]
impl TaskHandle for Run {
    async fn wait(&self) -> Exit {
        let mut ended = self.exit.subscribe();
        ended.wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone()).unwrap_or_default()
    }

    async fn signal(&self, signal: Signal) -> Result<(), DriverError> {
        if signal == Signal::KILL {
            self.tell(Order::Kill);
        } else if [Signal::INTERRUPT, Signal::TERMINATE].contains(&signal) {
            self.tell(Order::Stop);
        } else if self.exit.borrow().is_none() {
            return Err(DriverError::Fatal(format!(
                "a task that is a function takes SIGINT, SIGTERM and SIGKILL, and not {signal}"
            )));
        }
        Ok(())
    }

    /// Any `kill_signal` but `SIGKILL` asks the function to stop.
    async fn stop(&self, signal: Signal, timeout: Duration) -> Exit {
        if signal != Signal::KILL {
            self.tell(Order::Stop);
            let _either_way = tokio::time::timeout(timeout, self.wait()).await;
        }
        self.tell(Order::Kill);
        self.wait().await
    }

    /// It cannot outlive the agent.
    async fn kill_at(&self, _: Option<Uptime>) -> Result<(), DriverError> {
        Ok(())
    }
}
