//! Telling what becomes of a cluster's allocations, with their output.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use drover_model::{
    AllocId, Allocation, ClientStatus, EvalStatus, Explanation, Index, TaskEventKind,
};
use drover_rpc::calls::{ListAllocs, ListEvals, Listing, ReadLog};
use drover_rpc::{Options, Peer};
use futures_util::StreamExt;
use tokio::task::JoinSet;

use super::{tell, until};
use crate::show::Prefixed;

/// Passes over what had ended before the write `since`.
pub(super) async fn everything(peer: &Peer, since: Index) -> Result<()> {
    let mut known = HashMap::<AllocId, Arc<Allocation>>::new();
    let mut readers = JoinSet::new();
    let mut explained = HashSet::new();
    let allocs = until(peer, ListAllocs::new(Listing::default()), |allocs| {
        for alloc in allocs.set.0 {
            let before = known.insert(alloc.id, Arc::clone(&alloc));
            if before
                .as_ref()
                .map_or(!alloc.is_terminal() || alloc.create_index > since, |before| {
                    *before != alloc
                })
            {
                report(before.as_deref(), &alloc);
                // A task has a state once its node has the allocation.
                if before.is_none_or(|before| before.tasks.is_empty()) {
                    for (task, stderr) in
                        alloc.tasks.iter().flat_map(|task| [(task, false), (task, true)])
                    {
                        readers.spawn(output(
                            peer.clone(),
                            Arc::clone(&alloc),
                            task.name.to_string(),
                            stderr,
                        ));
                    }
                }
            }
        }
        while readers.try_join_next().is_some() {}
        false
    });
    let blocked =
        ListEvals { status: Some(EvalStatus::Blocked), ..ListEvals::new(Listing::default()) };
    let evals = until(peer, blocked, |evals| {
        for eval in evals.iter().filter(|eval| explained.insert(eval.id)) {
            tell!(
                "==> Job {:?} waits: {}",
                eval.job.id.as_str(),
                Explanation::new(eval.failures.clone()).to_string().trim_end()
            );
        }
        false
    });
    tokio::try_join!(allocs, evals).map(drop)
}

/// Healthy if it has to prove that, and else running.
fn is_up(alloc: &Allocation) -> bool {
    alloc.status == ClientStatus::Running
        && (alloc.deployment_id.is_none() || alloc.health.is_some_and(|health| health.healthy))
}

fn report(before: Option<&Allocation>, alloc: &Allocation) {
    let name = alloc.name();
    let seen = before
        .into_iter()
        .flat_map(|before| &before.tasks)
        .flat_map(|task| &task.events)
        .map(|event| event.time)
        .max();
    for (task, event) in alloc
        .tasks
        .iter()
        .flat_map(|task| task.events.iter().map(move |event| (task, event)))
        .filter(|(_, event)| Some(event.time) > seen)
    {
        if !matches!(
            event.kind,
            TaskEventKind::Received | TaskEventKind::Setup | TaskEventKind::Started
        ) {
            tell!("==> {name} {}: {}: {}", task.name, event.kind.title(), event.kind);
        }
    }
    if is_up(alloc) && !before.is_some_and(is_up) {
        let address = |port: &drover_model::AssignedPort| {
            let address = std::net::SocketAddr::new(port.address, port.value);
            if port.label.starts_with("http") {
                format!(" at {}://{address}", if port.label == "https" { "https" } else { "http" })
            } else {
                format!(" with {} at {address}", port.label)
            }
        };
        let addresses: Vec<String> = alloc.ports.iter().map(address).collect();
        tell!(
            "==> {name} is {}{}",
            if alloc.deployment_id.is_some() { "healthy" } else { "running" },
            addresses.join(",")
        );
    } else if alloc.status.is_terminal()
        && before.is_none_or(|before| before.status != alloc.status)
    {
        tell!("==> {name} is {}", alloc.status);
    }
}

async fn output(peer: Peer, alloc: Arc<Allocation>, task: String, stderr: bool) {
    let mut lines = Prefixed::new(format!("{} {task}", alloc.name()), |line| tell!("{line}"));
    let mut call = ReadLog { stderr, ..ReadLog::new(alloc.id, task) };
    call.span.follow = true;
    let Ok(mut chunks) = peer.stream(call, Options::default()).await else { return };
    while let Some(Ok(chunk)) = chunks.next().await {
        lines.push(&chunk.data);
    }
    lines.finish();
}
