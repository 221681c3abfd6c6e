//! Changing the count of one group.

use drover_model::Trigger;
use drover_model::write::ScaleJob;

use super::job::{check_index, evaluate, find};
use super::version::add_version;
use super::{Applied, Apply, ApplyError};
use crate::txn::Txn;

/// How many of a group's scaling events are kept.
const KEPT_EVENTS: usize = 20;

impl Apply for ScaleJob {
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
        let Self { job: key, mut event, expected_index } = self;
        let record = find(txn, &key)?;
        check_index(&key, expected_index, record.current.spec.index)?;
        let refuse = |reason: String| Err(ApplyError::CannotScale { job: key.clone(), reason });
        let Some(position) = record.job().groups.iter().position(|group| group.name == event.group)
        else {
            return refuse(format!("it has no group {:?}", event.group));
        };
        let group = &record.job().groups[position];
        event.previous_count = group.count;
        event.time = txn.now;
        event.index = txn.index();
        applied.job_index = record.current.spec.index;

        if let Some(count) = event.count {
            let (min, max) =
                group.scaling.as_ref().map_or((0, None), |scaling| (scaling.min, scaling.max));
            let latest = txn.state.job_deployments(&key).next();
            let active = latest.filter(|latest| {
                latest.status.is_active()
                    && latest.job_create_index == record.current.spec.create_index
            });
            let mut job = record.job().clone();
            job.groups[position].count = count;
            if count < min {
                return refuse(format!(
                    "group count {count} is less than the scaling policy's minimum of {min}"
                ));
            } else if let Some(max) = max.filter(|&max| count > max) {
                return refuse(format!(
                    "group count {count} is greater than the scaling policy's maximum of {max}"
                ));
            } else if let Some(active) = active {
                return refuse(format!(
                    "its deployment {} is active; wait for that to end",
                    active.id.short()
                ));
            } else if let Some(invalid) = job.validate().into_iter().find(|found| found.is_error())
            {
                return refuse(invalid.to_string());
            }
            let spec = add_version(txn, job, None);
            event.eval_id = evaluate(txn, &spec.job, Trigger::JobScaling, None);
            applied.job_index = spec.index;
        }
        if let Some(record) = txn.touch_job(&key) {
            record.scale_events.insert(0, event);
            let group = &group.name;
            let mut kept = 0;
            record.scale_events.retain(|event| {
                kept += usize::from(event.group == *group);
                event.group != *group || kept <= KEPT_EVENTS
            });
        }
        Ok(())
    }
}
