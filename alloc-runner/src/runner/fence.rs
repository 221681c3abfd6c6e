//! Holds an allocation to its deadline, and passes that on to what must hold it without the agent.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use drover_model::TaskEventKind;
use futures_util::future::join_all;

use super::Stage;
use crate::{AllocContext, Deadline, Signal, TaskHandle, Uptime};

const KILL_AGAIN: Duration = Duration::from_secs(1);

pub(super) async fn enforce(context: &AllocContext) -> Infallible {
    // The deadline that each running task's driver has been given.
    let mut given: Vec<(Arc<dyn TaskHandle>, Option<Uptime>)> = Vec::new();
    loop {
        expire_if_due(context);
        let changed = context.changed();
        let deadline = context.0.progress.borrow().deadline;
        if deadline.is_none() && given.is_empty() {
            changed.await;
            continue;
        }
        let kill = deadline.map(Deadline::kill);
        let handles = context.live().handles.clone();
        let before = std::mem::take(&mut given);
        for (task, handle) in &handles {
            let known = before.iter().find(|(other, _)| Arc::ptr_eq(other, handle));
            if known.is_none_or(|(_, time)| *time != kill)
                && let Err(error) = handle.kill_at(kill).await
                && known.is_none()
            {
                let message = format!("It could outlive a dead agent: {error}").into();
                context.task(task).emit(TaskEventKind::Other { title: "Deadline".into(), message });
            }
            given.extend(kill.map(|_| (Arc::clone(handle), kill)));
        }
        let times = deadline.into_iter().flat_map(|deadline| [deadline.stop(), deadline.kill()]);
        let nap = times.map(Uptime::nap).find(|nap| !nap.is_zero());
        if kill.is_some_and(|kill| kill.left().is_zero()) {
            join_all(handles.values().map(|handle| handle.signal(Signal::KILL))).await;
        }
        let _either_way = tokio::time::timeout(nap.unwrap_or(KILL_AGAIN), changed).await;
    }
}

/// Tells the allocation to stop if its deadline has come, and to give up all else once it is over.
pub(super) fn expire_if_due(context: &AllocContext) {
    let (must_stop, must_end) = {
        let progress = context.0.progress.borrow();
        let Some(deadline) = progress.deadline.filter(|_| progress.stage != Stage::Ended) else {
            return;
        };
        let must_stop = !progress.expired && deadline.stop().left().is_zero();
        (must_stop, !progress.abandoned && deadline.kill().left().is_zero())
    };
    if !must_stop && !must_end {
        return;
    }
    let alloc = context.alloc();
    context.change(|progress| {
        if !progress.expired && !progress.told_to_stop && progress.stage == Stage::Active {
            tracing::warn!("stopping {}: no server has answered in time", alloc.name());
            let message = "No server has answered for its stop_on_client_after".into();
            let event = TaskEventKind::Other { title: "Node out of touch".into(), message };
            progress.tasks.iter_mut().for_each(|task| task.note(event.clone()));
            progress.give_up(&alloc);
        }
        progress.tell_to_stop();
        progress.expired = true;
        progress.abandoned |= must_end;
    });
}
