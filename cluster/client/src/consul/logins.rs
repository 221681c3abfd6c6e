//! Logging services and tasks in to Consul with their identities.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use drover_alloc_runner::{
    AllocContext, AllocHook, BackgroundTask, HookError, Origin, Ownership, Place, TaskContext,
    WriteRetry,
};
use drover_model::job::Service;
use drover_model::{
    AllocId, CheckResult, RegistryError, Secret, ServiceRegistry, TaskEventKind, TaskPhase,
    Workload,
};

use super::Link;
use crate::client::lock;
use crate::retry::wait_for;

const TASK_IDENTITY: &str = drover_model::job::Identity::CONSUL;

/// Consul tokens by `TASK/IDENTITY`. A token is `None` if Consul has ACLs disabled.
type Held = BTreeMap<String, Option<Secret>>;

#[derive(Default)]
pub(super) struct Tokens(Mutex<HashMap<AllocId, Held>>);

impl Tokens {
    pub(super) fn of_service(
        &self,
        alloc: AllocId,
        task: &str,
        service: &Service,
    ) -> Option<Secret> {
        lock(&self.0)
            .get(&alloc)?
            .get(&format!("{task}/{}", service.identity.as_ref()?.name))?
            .clone()
    }
}

/// The file that keeps the tokens, so that a restarted agent need not log in again.
fn record(context: &AllocContext) -> Place {
    context.private_place("consul-tokens")
}

async fn kept(context: &AllocContext) -> Held {
    record(context)
        .read(1 << 20)
        .await
        .ok()
        .flatten()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default()
}

async fn keep(context: &AllocContext, held: &Held) -> Result<(), HookError> {
    let writing =
        async { record(context).write(serde_json::to_vec(held)?, Ownership::mode(0o600)).await };
    writing.await.map_err(|error| {
        HookError::fatal(format!("cannot write the agent's copy of the Consul tokens: {error}"))
    })
}

pub(crate) fn logs_in(task: &TaskContext) -> bool {
    task.task().identities.iter().any(|identity| identity.name == TASK_IDENTITY)
}

/// Marks an allocation whose templates have never had the agent's token without being lent it.
fn own_rights_mark(context: &AllocContext) -> Place {
    context.private_place("consul-own-rights")
}

/// Whether it was started by a release in which every template read with the agent's token.
pub(crate) fn began_with_agent_token(task: &TaskContext) -> bool {
    let context = task.alloc_context();
    context.origin() == Origin::Restored && !own_rights_mark(context).path().exists()
}

pub(crate) async fn task_token(task: &TaskContext) -> Option<Secret> {
    if !logs_in(task) {
        return None;
    }
    kept(task.alloc_context()).await.remove(&format!("{}/{TASK_IDENTITY}", task.name()))?
}

/// As a hook it gets the tokens, and as a registry it gives each service its own.
pub(super) struct Logins {
    link: Arc<Link>,
    /// Writes the record, after that has failed while a task ran.
    retry: Option<BackgroundTask>,
}

impl Logins {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self { link, retry: None }
    }

    /// The allocation's tokens. Memory may hold tokens that the record on disk lacks.
    async fn held(&self, context: &AllocContext) -> Held {
        let known = lock(&self.link.tokens.0).get(&context.alloc().id).cloned();
        kept(context).await.into_iter().chain(known.into_iter().flatten()).collect()
    }

    /// A write that fails is an error only while no task runs.
    async fn keep_or_retry(
        &mut self,
        context: &AllocContext,
        held: &Held,
    ) -> Result<(), HookError> {
        self.retry = None;
        let Err(error) = keep(context, held).await else { return Ok(()) };
        let tasks = context.report().tasks;
        let running = tasks.iter().find(|task| task.phase == TaskPhase::Running).ok_or(error)?;
        let mut retry = WriteRetry::new(&context.task(&running.name), "Consul");
        let context = context.clone();
        let held = held.clone();
        let retrying = async move { retry.until_written(|| keep(&context, &held)).await };
        self.retry = Some(BackgroundTask::start(retrying));
        Ok(())
    }

    async fn login(
        &self,
        context: &AllocContext,
        task: &str,
        name: &str,
    ) -> Result<Option<Secret>, HookError> {
        let Link { agent, config, identities, .. } = &*self.link;
        let alloc = context.alloc();
        let method = if name == TASK_IDENTITY {
            &config.consul_task_method
        } else {
            &config.consul_service_method
        };
        let namespace = alloc.job().consul_namespace_of(alloc.group(), Some(task));
        let attempt = || async {
            let identity =
                identities.valid(&context.task(task), name).await.map_err(HookError::fatal)?;
            agent.login(method, &identity.token, namespace).await.map_err(|error| {
                if error.is_outage() {
                    HookError::passing(error)
                } else {
                    HookError::fatal(format!("identity {name:?}: {error}"))
                }
            })
        };
        let say = |message: String| {
            context.emit(&TaskEventKind::Other { title: "Consul".into(), message: message.into() })
        };
        wait_for("a Consul token", say, |error: &HookError| error.passing, attempt).await
    }
}

#[async_trait]
impl AllocHook for Logins {
    async fn prerun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        let alloc = context.alloc();
        let mut wanted = Vec::new();
        let has_templates = alloc.group().tasks.iter().any(|task| !task.templates.is_empty());
        if has_templates && context.origin() == Origin::Fresh {
            let mark = own_rights_mark(context);
            mark.write([], Ownership::mode(0o600)).await.map_err(HookError::fatal)?;
        }
        wanted.extend(
            alloc
                .group()
                .services
                .iter()
                .filter_map(|service| Some(("", &service.identity.as_ref()?.name))),
        );
        for task in &alloc.group().tasks {
            let own = task.identities.iter().filter(|identity| identity.name == TASK_IDENTITY);
            wanted.extend(
                own.chain(task.services.iter().filter_map(|service| service.identity.as_deref()))
                    .map(|identity| (task.name.as_str(), &identity.name)),
            );
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let mut held = self.held(context).await;
        for (task, name) in wanted {
            if let std::collections::btree_map::Entry::Vacant(slot) =
                held.entry(format!("{task}/{name}"))
            {
                slot.insert(self.login(context, task, name).await?);
                self.keep_or_retry(context, &held).await?;
            }
        }
        lock(&self.link.tokens.0).insert(alloc.id, held);
        Ok(())
    }

    async fn update(&mut self, context: &AllocContext) -> Result<(), HookError> {
        self.prerun(context).await
    }

    async fn postrun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        self.retry = None;
        let tokens: Vec<Secret> = self.held(context).await.into_values().flatten().collect();
        lock(&self.link.tokens.0).remove(&context.alloc().id);
        let leaving = async {
            // Consul takes a service out of its catalogue with the token that it came with.
            let _goes_on_trying = self.link.sync.flush().await;
            for token in &tokens {
                if let Err(error) = self.link.agent.logout(token.clone()).await {
                    tracing::warn!("a token may be left in Consul: {error}");
                }
            }
        };
        if !tokens.is_empty() {
            let _has_said_why = tokio::time::timeout(Duration::from_secs(15), leaving).await;
        }
        Ok(())
    }
}

#[async_trait]
impl ServiceRegistry for Logins {
    async fn register(&self, mut workload: Workload) -> Result<(), RegistryError> {
        for instance in &mut workload.services {
            instance.token = workload.alloc_id.and_then(|alloc| {
                self.link.tokens.of_service(
                    alloc,
                    workload.task.as_deref().unwrap_or_default(),
                    &instance.service,
                )
            });
        }
        self.link.sync.register(workload).await
    }

    async fn deregister(&self, workload: &str) -> Result<(), RegistryError> {
        self.link.sync.deregister(workload).await
    }

    async fn check_results(
        &self,
        workload: &str,
        known: Option<&[CheckResult]>,
    ) -> Vec<CheckResult> {
        self.link.sync.check_results(workload, known).await
    }

    async fn report_check(&self, result: CheckResult) {
        self.link.sync.report_check(result).await;
    }
}
