//! Removing what has ended, once it has been kept long enough.

use std::collections::HashSet;
use std::sync::Arc;

use drover_model::acl::Token;
use drover_model::{EvalId, JobStatus, NodeStatus, Period, Timestamp};
use drover_rpc::CallError;
use drover_state::State;
use drover_state::command::{Collect, DeleteTokens};

use super::Term;
use crate::Retention;
use crate::server::Core;

/// Keeps a log entry small.
const IDS_IN_AN_ENTRY: usize = 8192;

pub(super) async fn watch(Term { core, .. }: Term) {
    let retention = core.config.retention;
    loop {
        tokio::time::sleep(retention.interval.max(Period::from_secs(1)).as_duration()).await;
        if let Err(error) = collect(&core, Some(retention)).await {
            tracing::warn!("cannot collect what has ended: {error}");
        }
    }
}

/// Removes all that has ended, however recently.
pub(crate) async fn collect_now(core: &Core) -> Result<(), CallError> {
    collect(core, None).await
}

/// Jobs go first, since that frees their allocations, and those free their evaluations.
async fn collect(core: &Core, retention: Option<Retention>) -> Result<(), CallError> {
    let age = Age { retention, now: Timestamp::now() };
    remove(core, age, dead_jobs, |collect| &mut collect.jobs).await?;
    let allocs = |state: &State, age: Age| {
        let old = state.allocs().filter(|alloc| {
            age.of_work(alloc.modify_time, alloc.job().kind.is_batch())
                || state.job(&alloc.job().key()).is_none()
        });
        // A node removes the files of an allocation that is no longer listed.
        old.filter(|alloc| state.is_collectable(alloc) && !state.is_disk_wanted(alloc))
            .map(|alloc| alloc.id)
            .collect()
    };
    remove(core, age, allocs, |collect| &mut collect.allocs).await?;
    remove(core, age, closed_evals, |collect| &mut collect.evals).await?;
    let deployments = |state: &State, age: Age| {
        let old = state.deployments(..).filter(|found| {
            !found.status.is_active() && age.is_past(found.modify_time, |kept| kept.deployments)
        });
        // The newest tells the scheduler whether its version has failed.
        let is_needed = |found: &Arc<drover_model::Deployment>| {
            state.job(&found.job).is_some_and(|record| record.current.spec.index == found.job_index)
        };
        old.filter(|found| !is_needed(found)).map(|found| found.id).collect()
    };
    remove(core, age, deployments, |collect| &mut collect.deployments).await?;
    let nodes = |state: &State, age: Age| {
        state
            .nodes(..)
            .filter(|node| {
                node.status == NodeStatus::Down && age.is_past(node.status_time, |kept| kept.nodes)
            })
            .map(|node| node.id)
            .collect()
    };
    remove(core, age, nodes, |collect| &mut collect.nodes).await?;
    // Global tokens are the authoritative region's to remove.
    let is_old = |token: &&Arc<Token>| {
        token.expires.is_some_and(|end| end <= age.now && age.is_past(end, |kept| kept.tokens))
            && !(token.global && core.config.authority().is_some())
    };
    let tokens: Vec<_> = core
        .store
        .snapshot()
        .tokens()
        .filter(is_old)
        .map(|token| token.accessor)
        .take(IDS_IN_AN_ENTRY)
        .collect();
    if tokens.is_empty() {
        Ok(())
    } else {
        core.log.write(None, DeleteTokens::new(tokens)).await.map(drop)
    }
}

#[derive(Clone, Copy)]
struct Age {
    retention: Option<Retention>,
    now: Timestamp,
}

impl Age {
    fn is_past(self, ended: Timestamp, kept: impl Fn(Retention) -> Period) -> bool {
        self.retention.is_none_or(|retention| ended + kept(retention) <= self.now)
    }

    fn of_work(self, ended: Timestamp, is_batch: bool) -> bool {
        self.is_past(ended, |kept| if is_batch { kept.batch_evals } else { kept.evals })
    }
}

async fn remove<T: Clone + Send + 'static>(
    core: &Core,
    age: Age,
    find: fn(&State, Age) -> Vec<T>,
    field: fn(&mut Collect) -> &mut Vec<T>,
) -> Result<(), CallError> {
    let state = core.store.snapshot();
    let found = tokio::task::spawn_blocking(move || find(&state, age))
        .await
        .map_err(CallError::internal)?;
    for ids in found.chunks(IDS_IN_AN_ENTRY).map(<[T]>::to_vec).collect::<Vec<_>>() {
        let mut collect = Collect::default();
        *field(&mut collect) = ids;
        core.log.write(None, collect).await?;
    }
    Ok(())
}

fn dead_jobs(state: &State, age: Age) -> Vec<drover_model::JobKey> {
    let is_old = |time: Timestamp| age.is_past(time, |kept| kept.jobs);
    let dead = state.jobs(..).filter(|record| {
        record.status == JobStatus::Dead && is_old(record.current.spec.submit_time)
    });
    let keys = dead
        .filter(|record| record.versions().all(|version| version.tag.is_none()))
        .map(|record| record.job().key());
    keys.filter(|key| {
        state.job_allocs(key).all(|alloc| alloc.status.is_terminal() && is_old(alloc.modify_time))
    })
    .collect()
}

fn closed_evals(state: &State, age: Age) -> Vec<EvalId> {
    let in_use: HashSet<EvalId> = state.allocs().map(|alloc| alloc.eval_id).collect();
    let closed =
        state.evals(..).filter(|eval| eval.status.is_terminal() && !in_use.contains(&eval.id));
    closed
        .filter(|eval| {
            age.of_work(eval.modify_time, eval.kind.is_batch() && state.job(&eval.job).is_some())
        })
        .map(|eval| eval.id)
        .collect()
}
