//! Getting a task its devices before it starts, and telling it of their trouble while it runs.

use std::collections::BTreeSet;
use std::convert::Infallible;

use drover_model::AssignedDevice;
use drover_model::job::Labels;

use super::inventory::{Reports, Unusable};
use super::{DeviceReservation, Providers, variables};
use crate::blocking::unblock;
use crate::{HookError, TaskContext};

const FAILURE: &str = "Device Failure";

impl TaskContext {
    /// What its providers have reserved for all its `device` blocks. A driver that isolates its
    /// tasks applies the mounts and the files; the variables are in the task's environment already.
    pub fn devices(&self) -> DeviceReservation {
        let progress = self.alloc_context().0.progress.borrow();
        let mut all = DeviceReservation::default();
        for one in progress.task(self.name()).into_iter().flat_map(|task| &task.reservations) {
            all.merge(one);
        }
        all
    }

    /// The variables that tell it what it has been given, which its job can neither set nor remove.
    pub(crate) fn device_variables(&self) -> Labels {
        let unset = self.providers().id_variables.iter().map(|name| (name.clone(), String::new()));
        let built_in = variables::built_in(&self.alloc_context().alloc(), self.name());
        unset.chain(self.devices().env).chain(built_in).collect()
    }

    fn providers(&self) -> &Providers {
        &self.alloc_context().0.runtime.0.devices
    }

    fn assigned_devices(&self) -> Vec<AssignedDevice> {
        self.alloc_context().alloc().devices_of(self.name()).cloned().collect()
    }
}

/// Checks that the task's devices are usable, and reserves those that it has no reservation for.
/// Returns whether there were any, so that the record is to be stored before the task starts.
pub(crate) async fn reserve(task: &TaskContext) -> Result<bool, HookError> {
    let assigned = task.assigned_devices();
    if assigned.is_empty() {
        return Ok(false);
    }
    let progress = &task.alloc_context().0.progress;
    let reserved = progress.borrow().task(task.name()).map_or(0, |it| it.reservations.len());
    let owners = usable(task, &assigned).await?;
    for (block, owner) in assigned.iter().zip(owners).skip(reserved) {
        let reservation = reserve_block(task, block, owner).await?;
        task.change(|progress| progress.reservations.push(reservation));
    }
    let all = task.devices();
    unblock(move || all.check_on_node()).await.map_err(|cause| {
        HookError::fatal(format!("the task's devices cannot be used: {cause}")).titled(FAILURE)
    })?;
    Ok(reserved < assigned.len())
}

/// The provider of each block. It waits for one that is starting, or starting again.
async fn usable(task: &TaskContext, assigned: &[AssignedDevice]) -> Result<Vec<usize>, HookError> {
    let owners = |reports: &Reports| -> Result<Vec<usize>, Unusable> {
        assigned.iter().map(|block| provider_of(reports, block)).collect()
    };
    let mut reports = task.providers().reports.subscribe();
    let timeout = task.alloc_context().0.runtime.0.device_timeout.as_duration();
    let is_known = |reports: &Reports| !matches!(owners(reports), Err(Unusable::Unknown(_)));
    let _cause_follows = tokio::time::timeout(timeout, reports.wait_for(is_known)).await.is_ok();
    owners(&reports.borrow()).map_err(|unusable| match unusable {
        // Only a new placement can give the task another device.
        Unusable::Lost(cause) => HookError::fatal(cause).titled(FAILURE),
        Unusable::Unknown(cause) => HookError::passing(cause).titled(FAILURE),
    })
}

fn provider_of(reports: &Reports, block: &AssignedDevice) -> Result<usize, Unusable> {
    let owners = block.device_ids().map(|id| reports.provider_of(&id));
    let mut owners = owners.collect::<Result<BTreeSet<_>, _>>()?;
    owners.pop_first().filter(|_| owners.is_empty()).ok_or_else(|| {
        Unusable::Lost(format!("no one provider has all of {} {:?}", block.name(), block.ids))
    })
}

async fn reserve_block(
    task: &TaskContext,
    block: &AssignedDevice,
    owner: usize,
) -> Result<DeviceReservation, HookError> {
    let worker = &task.providers().workers[owner];
    let timeout = task.alloc_context().0.runtime.0.device_timeout.as_duration();
    let wanted = block.clone();
    let answer = worker.call(timeout, |provider| async move { provider.reserve(&wanted).await });
    let checked = answer.await.and_then(|reservation| match reservation.check() {
        Ok(()) => Ok(reservation),
        Err(cause) => Err(format!("its answer is refused: {cause}")),
    });
    checked.map_err(|cause| {
        let devices = format!("{} {}", block.name(), block.ids.join(","));
        HookError::passing(format!("provider {:?} cannot reserve {devices}: {cause}", worker.name))
            .titled(FAILURE)
    })
}

/// Adds an event if the job sets a variable that the task's devices decide.
pub(crate) fn note_overridden(task: &TaskContext) {
    let given = task.device_variables();
    if given.is_empty() {
        return;
    }
    let env = task.environment();
    let mut own = env.interpolate_labels(&task.task().env);
    own.extend(task.alloc_context().live().rendered.get(task.name()).cloned().unwrap_or_default());
    for (name, value) in given {
        if own.get(&name).is_some_and(|wanted| *wanted != value) {
            let message = format!("{name} is {value:?}: the node sets it, and the job cannot");
            task.say("Devices", message);
        }
    }
}

/// Adds an event whenever a device is lost. The task runs on, since it may still finish its work.
pub(crate) async fn note_losses(task: &TaskContext) -> Infallible {
    let assigned = task.assigned_devices();
    if !assigned.is_empty() {
        let mut reports = task.providers().reports.subscribe();
        let mut noted = BTreeSet::new();
        loop {
            for id in assigned.iter().flat_map(AssignedDevice::device_ids) {
                let found = reports.borrow().provider_of(&id);
                match found {
                    Err(Unusable::Lost(cause)) if noted.insert(id.clone()) => {
                        task.say(FAILURE, cause);
                    }
                    Err(_) => {}
                    Ok(_) => drop(noted.remove(&id)),
                }
            }
            if reports.changed().await.is_err() {
                break;
            }
        }
    }
    std::future::pending().await
}
