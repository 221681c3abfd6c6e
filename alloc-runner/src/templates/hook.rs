//! Holds a task back until its templates are rendered, and tells it when they change.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use drover_model::job::{ChangeMode, Labels, Template};
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::follower::{Follower, destination};
use super::limits::Limits;
use super::watches::Watches;
use super::{TemplateSettings, TemplateSource, env_file};
use crate::{BackgroundTask, HookError, TaskContext, TaskHook};

const REASON: &str = "Template re-rendered";

/// Makes the hooks for `template` blocks. Those of one `Templates` share their reads.
///
/// ```
/// # use drover_alloc_runner::{Runtime, templates::Templates};
/// let templates = Templates::new(Vec::new());
/// let builder = Runtime::builder(drover_model::testing::node(1), "allocs").task_hook(move || templates.hook());
/// ```
#[derive(Clone)]
pub struct Templates(Arc<Watches>);

impl fmt::Debug for Templates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Templates").finish_non_exhaustive()
    }
}

impl Templates {
    /// Each query goes to the first of `sources` that answers it.
    pub fn new(sources: Vec<Arc<dyn TemplateSource>>) -> Self {
        Self::with_max_size(sources, Limits::default().bytes as u64)
    }

    /// Like [`Self::new`], but limits a result and each intermediate value to `bytes` instead of 64
    /// MiB. All the values that a rendering holds at once may take four times that.
    pub fn with_max_size(sources: Vec<Arc<dyn TemplateSource>>, bytes: u64) -> Self {
        Self::with_settings(sources, bytes, TemplateSettings::default())
    }

    /// Like [`Self::with_max_size`], with the rest of a node's settings.
    pub fn with_settings(
        sources: Vec<Arc<dyn TemplateSource>>,
        bytes: u64,
        settings: TemplateSettings,
    ) -> Self {
        // A sum of two sizes must not overflow.
        let bytes = bytes.min(usize::MAX as u64 / 4) as usize;
        Self(Arc::new(Watches::new(sources, Limits { bytes, ..Limits::default() }, settings)))
    }

    /// The hook for one task.
    pub fn hook(&self) -> impl TaskHook + use<> {
        Hook { watches: Arc::clone(&self.0), starts: Arc::default(), work: None }
    }
}

/// `None` until all have been rendered or one has failed.
type RestartDecision = Option<Result<(), HookError>>;

struct Hook {
    watches: Arc<Watches>,
    /// A start of the task settles what it was owed before.
    starts: Arc<AtomicU64>,
    work: Option<(watch::Receiver<RestartDecision>, BackgroundTask)>,
}

#[async_trait]
impl TaskHook for Hook {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let blocks = task.task().templates;
        let afresh = task.task().restart.render_templates;
        if blocks.is_empty() {
            return Ok(());
        }
        self.work.take_if(|_| afresh);
        // A task that was adopted runs on with the files that it has, whatever its sources do.
        if task.is_running() {
            let _rendering_will_tell = load_variables(task, &blocks, self.watches.limits).await;
        }
        let (verdict, _) = self.work.get_or_insert_with(|| {
            let (tell, verdict) = watch::channel(None);
            let task = task.clone();
            let watches = Arc::clone(&self.watches);
            let starts = Arc::clone(&self.starts);
            let work = async move {
                let Err(problem) = keep_rendered(&task, &blocks, &watches, &starts, &tell).await;
                let error = HookError::fatal(format!("Template failed: {problem}"));
                tell.send_replace(Some(Err(error.clone())));
                task.running_now().await;
                task.interrupt(error);
            };
            (verdict, BackgroundTask::start(work))
        });
        if !task.is_running() {
            verdict
                .wait_for(Option::is_some)
                .await
                .map_err(HookError::fatal)?
                .clone()
                .transpose()?;
            self.starts.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn postrun(&mut self, _: &TaskContext) -> Result<(), HookError> {
        self.work = None;
        Ok(())
    }
}

fn about(block: &Template) -> impl Fn(String) -> String {
    |problem| format!("{}: {problem}", block.destination)
}

async fn load_variables(
    task: &TaskContext,
    blocks: &[Template],
    limits: Limits,
) -> Result<(), String> {
    let mut variables = Labels::new();
    for block in blocks.iter().filter(|block| block.env) {
        let read = async {
            let bytes = destination(task, block)?
                .read(limits.bytes as u64)
                .await
                .map_err(|error| error.to_string())?;
            env_file::parse(&String::from_utf8_lossy(&bytes.unwrap_or_default()))
        };
        variables.extend(read.await.map_err(about(block))?);
    }
    task.set_template_variables(variables);
    Ok(())
}

/// The template changes that the task has not yet been notified of.
struct Owed {
    changed: BTreeSet<usize>,
    due: Instant,
    starts: u64,
}

async fn keep_rendered(
    task: &TaskContext,
    blocks: &[Template],
    watches: &Arc<Watches>,
    starts: &AtomicU64,
    tell: &watch::Sender<RestartDecision>,
) -> Result<std::convert::Infallible, String> {
    let is_adopted = task.is_running();
    // What was rendered once stays as the task got it from the earlier agent.
    let is_settled = |block: &Template| {
        is_adopted
            && block.once
            && destination(task, block).is_ok_and(|place| place.path().symlink_metadata().is_ok())
    };
    let followed: Vec<usize> = (0..blocks.len()).filter(|&at| !is_settled(&blocks[at])).collect();
    let first = try_join_all(followed.into_iter().map(|position| async move {
        let block = &blocks[position];
        let mut follower =
            Follower::new(task.clone(), block.clone(), Arc::clone(watches), is_adopted)
                .await
                .map_err(about(block))?;
        follower.refresh().await.map(|is_new| (position, follower, is_new)).map_err(about(block))
    }));
    let first = first.await?;
    load_variables(task, blocks, watches.limits).await?;
    let was_running = task.is_running();
    tell.send_replace(Some(Ok(())));
    let mut changes = stream::select_all(first.into_iter().map(|(position, follower, is_new)| {
        let later = stream::unfold(follower, |mut follower| async move {
            follower.stale().await;
            Some((follower.refresh().await, follower))
        });
        stream::iter([Ok(is_new && was_running)])
            .chain(later)
            .map(move |outcome| (position, outcome))
            .boxed()
    }));
    let mut owed: Option<Owed> = None;
    loop {
        let due = owed.as_ref().map(|owed| owed.due);
        tokio::select! {
            biased;
            Some((position, outcome)) = changes.next() => {
                let block = &blocks[position];
                if outcome.map_err(about(block))? {
                    load_variables(task, blocks, watches.limits).await?;
                    let starts = starts.load(Ordering::Relaxed);
                    owed.take_if(|owed| owed.starts != starts);
                    if block.change_mode != ChangeMode::Noop && !block.once {
                        let due = Instant::now() + block.splay.as_duration().mul_f64(fastrand::f64());
                        owed.get_or_insert(Owed { changed: BTreeSet::new(), due, starts }).changed.insert(position);
                    }
                }
            }
            () = async { sleep_until(due.unwrap_or_else(Instant::now)).await; task.running_now().await }, if due.is_some() => {
                if let Some(owed) = owed.take().filter(|owed| owed.starts == starts.load(Ordering::Relaxed)) {
                    react(task, owed.changed.into_iter().map(|position| &blocks[position]).collect()).await?;
                }
            }
            else => std::future::pending().await,
        }
    }
}

async fn react(task: &TaskContext, changed: Vec<&Template>) -> Result<(), String> {
    if changed.iter().any(|block| block.change_mode == ChangeMode::Restart) {
        task.tell_of_change(
            ChangeMode::Restart,
            "",
            "Template with change_mode restart re-rendered",
        )
        .await;
        return Ok(());
    }
    let mut signals = BTreeSet::new();
    for block in changed {
        if let (ChangeMode::Script, Some(script)) = (block.change_mode, &block.change_script) {
            let env = task.environment();
            let command = env.interpolate(&script.command);
            let args = script.args.iter().map(|arg| env.interpolate(arg)).collect::<Vec<_>>();
            let problem = match task.run_script(&command, &args, script.timeout.as_duration()).await
            {
                Ok((0, _)) => {
                    task.say("Template", format!("{REASON}, and {} has run", script.command));
                    continue;
                }
                // Its output may quote the file, and events are for anyone who may read the job.
                Ok((code, _)) => format!("{} exited with {code}", script.command),
                Err(error) => error.to_string(),
            };
            if script.fail_on_error {
                return Err(about(block)(problem));
            }
            task.say("Task hook failed", format!("{REASON}, but {problem}"));
        } else if signals.insert(&block.change_signal) {
            task.tell_of_change(block.change_mode, &block.change_signal, REASON).await;
        }
    }
    Ok(())
}
