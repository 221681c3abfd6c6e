//! Launching a child of a periodic or a parameterized job.

use drover_model::job::{Parameterized, PayloadRule};
use drover_model::write::DispatchJob;
use drover_model::{Job, JobId, JobKey, PastRun, RunOutcome, Timestamp, Trigger};
use serde::{Deserialize, Serialize};

use super::job::{evaluate, find};
use super::version::add_version;
use super::{Applied, Apply, ApplyError};
use crate::txn::Txn;

fn child_of(parent: &Job, id: String) -> Job {
    let mut child = parent.clone();
    child.parent_id = parent.id.clone();
    child.name = id.clone();
    child.id = id.into();
    // The parent has a copy in each region, and each launches its own children.
    child.multiregion = None;
    child
}

fn launch(txn: &mut Txn<'_>, child: Job, trigger: Trigger, applied: &mut Applied) {
    let spec = add_version(txn, child, None);
    evaluate(txn, &spec.job, trigger, None);
    applied.job_index = spec.index;
    applied.child = Some(spec.job.id.clone());
}

/// Launches a periodic job's run for one scheduled time, unless already launched or skipped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchPeriodic {
    job: JobKey,
    due: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    refusal: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    despite: Option<Timestamp>,
}

impl LaunchPeriodic {
    /// Launches the run that is `due`. Skipped if the job prohibits overlap and a run is live.
    pub fn due(job: JobKey, due: Timestamp) -> Self {
        Self { job, due: Some(due), refusal: None, despite: None }
    }

    /// Launches an extra run now, even if another run is live.
    pub fn forced(job: JobKey) -> Self {
        Self { job, due: None, refusal: None, despite: None }
    }

    /// Skips the run that is `due`, and records it as failed with this `cause`.
    ///
    /// A replica before version 0.2.0 would launch it.
    pub fn refused(job: JobKey, due: Timestamp, cause: String) -> Self {
        Self { job, due: Some(due), refusal: Some(cause), despite: None }
    }

    /// Launches even though the last launch was for the later time `ahead`, as happens after the
    /// clock is set back.
    ///
    /// A replica before version 0.2.0 would skip the launch.
    #[must_use]
    pub fn despite(self, ahead: Timestamp) -> Self {
        Self { despite: Some(ahead), ..self }
    }

    pub(super) fn may_launch(&self) -> bool {
        self.refusal.is_none()
    }

    pub(super) fn force(&mut self) {
        self.due = None;
    }
}

impl Apply for LaunchPeriodic {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let record = find(txn, &self.job)?;
        let refuse = |reason: &str| {
            Err(ApplyError::CannotLaunch { job: self.job.clone(), reason: reason.to_owned() })
        };
        let Some(periodic) = record.job().schedule() else {
            return refuse(if record.job().stop {
                "it is stopped"
            } else {
                "it is not periodic, or `periodic` is not enabled"
            });
        };
        if let Some(due) = self.due {
            let index = txn.index();
            let is_new = |last: Timestamp| last < due || self.despite == Some(last);
            let Some(parent) =
                txn.touch_job(&self.job).filter(|parent| parent.last_launch.is_none_or(is_new))
            else {
                return Ok(());
            };
            parent.last_launch = Some(due);
            if let Some(cause) = self.refusal {
                let run = PastRun {
                    launch_index: index,
                    outcome: RunOutcome::Failed,
                    start: due,
                    cause,
                    ..PastRun::default()
                };
                parent.past_runs.insert(0, run);
                parent.past_runs.truncate(PastRun::KEPT);
                return Ok(());
            }
            if periodic.prohibit_overlap && parent.children.pending + parent.children.running > 0 {
                return Ok(());
            }
        }
        let id_at = |second: i64| format!("{}/periodic-{second}", self.job.id);
        let is_taken = |second: i64| {
            txn.state.job(&JobKey::new(self.job.namespace.clone(), id_at(second))).is_some()
        };
        let mut second = self.due.unwrap_or(txn.now).as_secs();
        while is_taken(second) {
            second += 1;
        }
        let mut child = child_of(record.job(), id_at(second));
        child.periodic = None;
        launch(txn, child, Trigger::PeriodicJob, applied);
        Ok(())
    }
}

impl Apply for DispatchJob {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let record = find(txn, &self.job)?;
        let parent = record.job();
        let checked = match parent.parameterized.as_ref().filter(|_| !parent.dispatched) {
            None => Err("it is not a parameterized job".to_owned()),
            Some(_) if parent.stop => Err("it is stopped".to_owned()),
            Some(wanted) => check_dispatch(&self, wanted),
        };
        checked.map_err(|reason| ApplyError::CannotLaunch { job: self.job.clone(), reason })?;

        let stem = format!("{}/dispatch-", parent.id);
        if !self.idempotency_token.is_empty() {
            let mut children = txn.state.jobs_in(&parent.namespace, &stem);
            if let Some(same) = children
                .find(|child| child.job().dispatch_idempotency_token == self.idempotency_token)
            {
                applied.job_index = same.current.spec.create_index;
                applied.child = Some(JobId::clone(&same.job().id));
                return Ok(());
            }
        }
        let words =
            if self.id_prefix.is_empty() { String::new() } else { format!("{}-", self.id_prefix) };
        let mut child =
            child_of(parent, format!("{stem}{words}{}-{}", txn.now.as_secs(), txn.request.short()));
        child.dispatched = true;
        child.dispatch_idempotency_token = self.idempotency_token;
        child.payload = self.payload;
        child.priority = self.priority.unwrap_or(parent.priority);
        child.meta.extend(self.meta);
        launch(txn, child, Trigger::JobRegister, applied);
        Ok(())
    }
}

fn check_dispatch(dispatch: &DispatchJob, wanted: &Parameterized) -> Result<(), String> {
    let is_declared =
        |key: &&String| wanted.meta_required.contains(key) || wanted.meta_optional.contains(key);
    let unknown: Vec<_> = dispatch.meta.keys().filter(|key| !is_declared(key)).collect();
    let missing: Vec<_> =
        wanted.meta_required.iter().filter(|key| !dispatch.meta.contains_key(*key)).collect();
    match (wanted.payload, dispatch.payload.is_some()) {
        (PayloadRule::Required, false) => {
            Err("it requires a payload, and none was given".to_owned())
        }
        (PayloadRule::Forbidden, true) => Err("it forbids a payload, and one was given".to_owned()),
        _ if !unknown.is_empty() => Err(format!("it does not take the meta keys {unknown:?}")),
        _ if !missing.is_empty() => Err(format!("it requires the meta keys {missing:?}")),
        _ if dispatch.id_prefix.contains([' ', '\0']) => {
            Err("the prefix of an id cannot hold a space or a null".to_owned())
        }
        _ => Ok(()),
    }
}
