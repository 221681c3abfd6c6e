//! One allocation, and tables of them.

use std::sync::Arc;

use askama::Template;
use drover_model::job::Task;
use drover_model::{AllocId, Allocation, ClientStatus, Share, TaskState};
use drover_rpc::calls::{self, Allocs, CheckReport};

use super::form::Form;
use super::resources::RuleTable;
use super::{links, page, words};
use crate::host::{Api, Refusal};
use crate::router::Verb::{Get, Put};
use crate::router::{Answered, Router};

/// The servers know the rest of the page, which must not wait for a node that is cut off.
const NODE_PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/ui/allocations/:alloc", show);
    router.on(Put, "/ui/allocations/:alloc", |api| async move {
        let id: AllocId = api.id("alloc")?;
        match Form::read(&*api).await?.text("action") {
            "restart" => api.call(calls::RestartAlloc::new(id)).await,
            "stop" => api.call(calls::StopAlloc::new(id)).await.map(drop),
            other => Err(Refusal::invalid(format!("{other:?} cannot be done to an allocation"))),
        }?;
        Ok(page::see(&format!("/ui/allocations/{id}")))
    });
}

#[derive(Template)]
#[template(path = "allocs.html")]
pub(super) struct AllocTable(pub(super) Allocs);

impl AllocTable {
    fn all(&self) -> &[Arc<Allocation>] {
        &self.0.set.0
    }

    fn node_name(&self, alloc: &Allocation) -> String {
        self.0.node_names.get(&alloc.node_id).cloned().unwrap_or_else(|| alloc.node_id.short())
    }
}

#[derive(Template)]
#[template(path = "alloc.html")]
struct Page<'a> {
    alloc: &'a Allocation,
    node_name: String,
    rules: RuleTable<'a>,
    checks: Result<Vec<CheckReport>, String>,
    /// The task and the stream whose log is followed.
    log: (&'a str, &'a str),
}

impl Page<'_> {
    fn state(&self, task: &Task) -> TaskState {
        self.alloc.tasks.iter().find(|state| state.name == task.name).cloned().unwrap_or_default()
    }

    fn is_running(&self) -> bool {
        self.alloc.status == ClientStatus::Running
    }
}

async fn show(api: Arc<Api>) -> Answered {
    let found = AllocTable(api.call(calls::GetAlloc::new(api.id("alloc")?)).await?);
    let alloc = found.all().first().ok_or_else(|| Refusal::not_found("allocation"))?;
    let checks = match alloc.status {
        ClientStatus::Running => {
            match tokio::time::timeout(NODE_PATIENCE, api.call(calls::AllocChecks::new(alloc.id)))
                .await
            {
                Ok(answer) => answer.map_err(|refusal| refusal.1),
                Err(_) => Err("Its node is slow to answer.".to_owned()),
            }
        }
        _ => Ok(Vec::new()),
    };
    let tasks = &alloc.group().tasks;
    let main = tasks
        .iter()
        .find(|task| task.lifecycle.is_none())
        .or(tasks.first())
        .map_or("", |task| &task.name);
    let log = (api.text("task").unwrap_or(main), api.text("type").unwrap_or("stdout"));
    let rules = RuleTable::of(alloc.job(), [alloc.group()]);
    page::show(
        &api.site(),
        "jobs",
        &alloc.name(),
        &Page { alloc, node_name: found.node_name(alloc), rules, checks, log },
    )
}
