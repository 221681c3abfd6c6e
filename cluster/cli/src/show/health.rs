//! Whether a job that should be up is, and why not.

use crate::api::{Alloc, Eval, Event, Group, Job, TaskState};

/// The last time that a task did not start, or ended when it should not have.
pub(crate) fn last_failure(task: &TaskState) -> Option<&Event> {
    let is_failure = |position: &usize| {
        let kind_at = |position: usize| task.events.get(position).map_or("", |event| &*event.kind);
        let event = &task.events[*position];
        match &*event.kind {
            "Terminated"
                if position.checked_sub(1).is_some_and(|before| {
                    matches!(kind_at(before), "Killing" | "Restart Signaled")
                }) =>
            {
                false
            }
            "Terminated" => {
                (event.exit_code, event.signal) != (0, 0)
                    || matches!(kind_at(position + 1), "Restarting" | "Not Restarting")
            }
            kind => matches!(kind, "Driver Failure" | "Setup Failure" | "Failed Validation"),
        }
    };
    (0..task.events.len()).rev().find(is_failure).map(|position| &task.events[position])
}

/// The `Health` line of a job that is meant to keep running.
pub(crate) fn of_job(job: &Job, allocs: &[Alloc], evals: &[Eval]) -> Option<String> {
    if job.stop || !matches!(&*job.kind, "service" | "system") {
        return None;
    }
    let troubles: Vec<(bool, String)> =
        job.task_groups.iter().filter_map(|group| trouble(job, group, allocs, evals)).collect();
    let verdict = if troubles.iter().any(|(is_down, _)| *is_down) { "failing" } else { "degraded" };
    let causes: Vec<&str> = troubles.iter().map(|(_, cause)| &**cause).collect();
    Some(if causes.is_empty() {
        "healthy".into()
    } else {
        format!("{verdict}: {}", causes.join("; "))
    })
}

/// For a group that is short of allocations: whether it is down for a known cause, and what to say.
fn trouble(job: &Job, group: &Group, allocs: &[Alloc], evals: &[Eval]) -> Option<(bool, String)> {
    let mut own: Vec<&Alloc> =
        allocs.iter().filter(|alloc| alloc.task_group == group.name).collect();
    own.sort_by_key(|alloc| std::cmp::Reverse(alloc.create_index));
    let is_wanted =
        |alloc: &Alloc| alloc.desired_status == "run" && alloc.next_allocation.is_empty();
    let is_up = |alloc: &Alloc| {
        is_wanted(alloc)
            && alloc.client_status == "running"
            && alloc.task_states.values().all(|task| task.state != "pending" || task.restarts == 0)
    };
    let up = own.iter().filter(|alloc| is_up(alloc)).count();
    let wanted = if job.kind == "service" {
        group.count
    } else {
        own.iter().filter(|alloc| is_wanted(alloc)).count().max(group.count)
    };
    if up >= wanted {
        return None;
    }
    let missing = || {
        own.iter().filter(|alloc| {
            !is_up(alloc)
                && alloc.next_allocation.is_empty()
                && (alloc.desired_status == "run" || alloc.client_status == "failed")
        })
    };
    let failure = missing().flat_map(|alloc| &alloc.task_states).find_map(|(name, task)| {
        last_failure(task).map(|event| format!("task {name:?}: {}", event.display_message))
    });
    let unplaced = || {
        evals
            .iter()
            .any(|eval| eval.status == "blocked" && eval.failures.contains_key(&group.name))
            .then(|| "no node fits".to_owned())
    };
    let cut_off = || {
        missing()
            .any(|alloc| alloc.client_status == "unknown")
            .then(|| "a node is cut off".to_owned())
    };
    let cause = failure.or_else(unplaced).or_else(cut_off);
    let is_starting = missing().any(|alloc| alloc.client_status == "pending")
        || evals.iter().any(|eval| eval.status == "pending");
    let is_down = up == 0 && (cause.is_some() || !is_starting);
    let cause = cause
        .unwrap_or_else(|| if is_starting { "starting" } else { "see `job explain`" }.to_owned());
    Some((is_down, format!("group {:?} has {up} of {wanted} running ({cause})", group.name)))
}
