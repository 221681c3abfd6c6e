//! What nodes report about allocations, and what operators ask of single ones.

use std::collections::BTreeSet;

use drover_model::write::{ReportAllocs, StopAlloc};
use drover_model::{
    AllocReport, Allocation, ClientStatus, DeploymentId, DesiredStatus, Health, JobKey,
    ServiceRegistration, Stop, StopReason, Trigger,
};

use super::deployment::evaluate_next_step;
use super::job::evaluate;
use super::plan::repeats;
use super::{Applied, Apply, ApplyError, Rules};
use crate::txn::Txn;

impl Apply for ReportAllocs {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let node = txn.state.node(self.node).cloned().ok_or(ApplyError::NoSuchNode(self.node))?;
        let mut failed: BTreeSet<JobKey> = BTreeSet::new();
        let mut reconnected: BTreeSet<JobKey> = BTreeSet::new();
        let mut judged: BTreeSet<DeploymentId> = BTreeSet::new();
        for report in self.reports {
            let Some(before) = txn.state.alloc(report.id).filter(|alloc| alloc.node_id == node.id)
            else {
                continue;
            };
            let mut alloc = reported(before, report);
            // Its node gives no verdict under `health_check = "manual"`, or if it cannot set it up.
            if txn.rules >= Rules::V0_2
                && alloc.status == ClientStatus::Failed
                && alloc.desired == DesiredStatus::Run
                && alloc.deployment_id.is_some()
            {
                alloc.health.get_or_insert(Health::new(false, txn.now));
            }
            if alloc.status == before.status
                && alloc.health == before.health
                && alloc.tasks == before.tasks
                && alloc.network == before.network
                && alloc.history().former_disconnect == before.history().former_disconnect
            {
                continue;
            }
            let has_ended = alloc.status.is_terminal() && !before.status.is_terminal();
            let is_done = alloc.status == ClientStatus::Complete && alloc.job().kind.is_batch();
            let is_dispensable = alloc.health != before.health && is_unhealthy_surplus(txn, &alloc);
            if ((has_ended && !is_done) || is_dispensable) && alloc.desired == DesiredStatus::Run {
                failed.insert(alloc.job().key());
            }
            if before.status == ClientStatus::Unknown && alloc.status != before.status {
                reconnected.insert(alloc.job().key());
            }
            if alloc.health != before.health {
                judged.extend(alloc.deployment_id);
            }
            call_off_repetition(txn, &alloc);
            txn.put_alloc(alloc);
        }
        for (id, instances) in self.services {
            let alloc = txn
                .state
                .alloc(id)
                .filter(|alloc| alloc.node_id == node.id && !alloc.status.is_terminal());
            let Some(job) = alloc.map(|alloc| alloc.job().key()) else { continue };
            txn.keep_services(id, |held| {
                instances.iter().any(|new| new.id == held.id && new.name == held.name)
            });
            for mut instance in instances {
                instance.job = job.clone();
                instance.alloc_id = id;
                instance.node_id = node.id;
                instance.datacenter.clone_from(&node.datacenter);
                put_service(txn, instance);
            }
        }
        for job in failed.union(&reconnected) {
            if let Some(record) = txn.state.job(job).cloned() {
                let trigger =
                    if failed.contains(job) { Trigger::AllocFailure } else { Trigger::NodeUpdate };
                evaluate(txn, record.job(), trigger, None);
            }
        }
        for id in judged {
            evaluate_next_step(txn, id);
        }
        Ok(())
    }
}

/// One beyond its group's count runs on only while it is well, and no deployment may be watching it.
fn is_unhealthy_surplus(txn: &Txn<'_>, alloc: &Allocation) -> bool {
    let record = txn.state.job(&alloc.job().key());
    let group = record.and_then(|record| record.job().group(&alloc.group().name));
    txn.rules >= Rules::V0_2
        && alloc.health.is_some_and(|health| !health.healthy)
        && group.is_some_and(|group| alloc.index >= group.count)
}

/// Stops a replacement that has not started, if the work turns out to be done already.
fn call_off_repetition(txn: &mut Txn<'_>, alloc: &Allocation) {
    let next = alloc.history().next.and_then(|id| txn.state.alloc(id));
    let needless = next.filter(|next| {
        next.status == ClientStatus::Pending && !next.is_terminal() && repeats(next, alloc)
    });
    if let Some(next) = needless.filter(|_| txn.rules >= Rules::V0_2) {
        let stop = Stop::new(next, StopReason::NotNeeded);
        txn.direct_alloc(stop.id, |next| stop.apply(next));
    }
}

/// `before` with the fields that a node owns taken from `report`.
fn reported(before: &Allocation, report: AllocReport) -> Allocation {
    let mut alloc = before.clone();
    // What has ended stays ended, even if a node that was given up for lost says otherwise.
    if !alloc.status.is_terminal() {
        alloc.status = report.status;
    }
    if alloc.health.is_none() && alloc.deployment_id == report.deployment_id {
        alloc.health = report.health;
    }
    if report.spec_index == Some(alloc.spec.index) && alloc.history().former_disconnect.is_some() {
        alloc.history_mut().former_disconnect = None;
    }
    alloc.tasks = report.tasks.into();
    alloc.network = report.network;
    alloc.tasks.iter_mut().for_each(|task| task.events.shrink_to_fit());
    alloc
}

fn put_service(txn: &mut Txn<'_>, mut instance: ServiceRegistration) {
    let held = txn.state.alloc_services(instance.alloc_id).find(|held| held.id == instance.id);
    instance.create_index = held.map_or(txn.index(), |held| held.create_index);
    instance.modify_index = held.map_or(txn.index(), |held| held.modify_index);
    if held.is_none_or(|held| **held != instance) && !txn.state.is_anothers_service(&instance) {
        instance.modify_index = txn.index();
        txn.put_service(instance);
    }
}

impl Apply for StopAlloc {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let spec =
            txn.state.alloc(self.alloc).ok_or(ApplyError::NoSuchAlloc(self.alloc))?.spec.clone();
        txn.direct_alloc(self.alloc, |alloc| {
            let history = alloc.history_mut();
            history.replace_now = true;
            history.skip_shutdown_delay |= self.skip_shutdown_delay;
        });
        evaluate(txn, &spec.job, Trigger::AllocStop, None);
        Ok(())
    }
}
