//! Each job's status and counts equal a recount.
//!
//! What has ended stays counted after it is collected, so those counts may be higher.

use drover_model::{ClientStatus, JobRecord, JobStatus};

use super::{Checked, Inconsistency};
use crate::State;
use crate::txn::summary_of;

pub(super) fn check(state: &State) -> Checked {
    for record in state.jobs(..) {
        let stored = record.status;
        let found = state.status_of(record);
        if stored != found {
            return Err(Inconsistency::Status { job: record.job().key(), stored, found });
        }
        allocs(state, record)?;
        children(state, record)?;
    }
    Ok(())
}

fn is_right(stored: u32, found: u32, has_ended: bool) -> bool {
    stored == found || (has_ended && stored > found)
}

fn allocs(state: &State, record: &JobRecord) -> Checked {
    use ClientStatus::{Complete, Failed, Lost, Pending, Running, Unknown};
    let job = record.job().key();
    // Each allocation is taken off its count, and what is left over is the difference.
    let mut left = JobRecord::default();
    left.summary.clone_from(&record.summary);
    let own = || {
        let allocs = state.job_allocs(&job);
        allocs.filter(|alloc| alloc.spec.create_index == record.current.spec.create_index)
    };
    let differs = |group: &str, status: ClientStatus| {
        let mut summary = record.summary.iter().find(|summary| summary.group == group).cloned();
        let found = own().filter(|alloc| alloc.group().name == group && alloc.status == status);
        Err(Inconsistency::Summary {
            job: job.clone(),
            what: format!("{status} allocations of group {group:?}"),
            stored: summary.as_mut().map_or(0, |summary| *summary.count_mut(status)),
            found: found.count() as u32,
        })
    };
    for alloc in own() {
        let count = summary_of(&mut left, &alloc.group().name).count_mut(alloc.status);
        match count.checked_sub(1) {
            Some(fewer) => *count = fewer,
            None => return differs(&alloc.group().name, alloc.status),
        }
    }
    for mut summary in left.summary {
        for status in [Pending, Running, Unknown, Complete, Failed, Lost] {
            if !is_right(*summary.count_mut(status), 0, status.is_terminal()) {
                return differs(&summary.group, status);
            }
        }
    }
    Ok(())
}

fn children(state: &State, record: &JobRecord) -> Checked {
    if !record.job().is_template() {
        return Ok(());
    }
    let mut stored = record.children.clone();
    let mut found = state.count_children(record.job());
    for status in [JobStatus::Pending, JobStatus::Running, JobStatus::Dead] {
        let stored = *stored.count_mut(status);
        let found = *found.count_mut(status);
        if !is_right(stored, found, status == JobStatus::Dead) {
            let job = record.job().key();
            let what = format!("{status} children");
            return Err(Inconsistency::Summary { job, what, stored, found });
        }
    }
    Ok(())
}
