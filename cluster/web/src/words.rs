//! Times and amounts, for people to read.

use drover_model::{Allocation, DesiredStatus, Job, Timestamp};

/// `3m5s ago`, or `in 42s`.
pub(super) fn when(time: &Timestamp) -> String {
    match (Timestamp::now() - *time, *time - Timestamp::now()) {
        (past, _) if past.as_duration().as_secs() > 0 => format!("{} ago", past.rounded()),
        (_, ahead) if ahead.as_duration().as_secs() > 0 => format!("in {}", ahead.rounded()),
        _ => "now".to_owned(),
    }
}

pub(super) fn date(time: &Timestamp) -> String {
    format!("{:.0}", jiff::Timestamp::from_nanosecond(time.as_nanos().into()).unwrap_or_default())
}

pub(super) fn cpu(mhz: u64) -> String {
    if mhz < 10_000 { format!("{mhz} MHz") } else { format!("{:.1} GHz", mhz as f64 / 1000.0) }
}

pub(super) fn memory(mib: u64) -> String {
    if mib < 10_240 { format!("{mib} MiB") } else { format!("{:.1} GiB", mib as f64 / 1024.0) }
}

pub(super) fn kind(job: &Job) -> &'static str {
    match job {
        Job { periodic: Some(_), .. } => "periodic",
        job if job.is_template() => "parameterized",
        job => job.kind.as_str(),
    }
}

pub(super) fn pack(job: &Job) -> Option<&String> {
    job.meta.get("pack.name").or(job.meta.get("pack_name"))
}

/// What there is to say about an allocation beside its status.
pub(super) fn note(alloc: &Allocation) -> String {
    let failure = alloc
        .tasks
        .iter()
        .filter(|task| task.failed || task.restarts > 0)
        .find_map(|task| Some((task, task.last_failure()?)));
    match (failure, alloc.history().stop_reason) {
        (Some((task, event)), _) => format!("{}: {}", task.name, event.kind),
        (_, Some(reason)) if alloc.desired != DesiredStatus::Run => reason.to_string(),
        _ => String::new(),
    }
}
