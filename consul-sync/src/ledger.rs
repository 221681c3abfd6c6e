//! The desired services and the latest check results of the sync loop. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{CheckResult, CheckStatus, Timestamp};
use tokio::time::Instant;

use crate::{Check, Checks, ConsulError, Found, Op, Owner, Reason, Registration, Wanted, diff};

#[derive(Default)]
pub(crate) struct Ledger {
    wanted: Wanted,
    /// The ids of each workload's services.
    workloads: BTreeMap<String, Vec<String>>,
    /// Whether all desired services have been registered, so that orphans can be removed.
    complete: bool,
    /// The services that were deregistered. Until `complete` is set, only these are removed.
    withdrawn: BTreeSet<String>,
    /// Checks whose last result is stale, because it was read before they were reset.
    unread: BTreeSet<String>,
    checks: Checks,
    read_at: Timestamp,
    /// The checks that have shown no result since they began.
    awaited: BTreeMap<String, Awaited>,
    outage: Option<ConsulError>,
    refusals: BTreeMap<String, ConsulError>,
}

struct Awaited {
    since: Instant,
    /// At the last reading.
    waited: Duration,
}

/// The writes of one pass, and the one-off requests that they fulfil.
pub(crate) struct Pass {
    pub ops: Vec<(Op, Reason)>,
    /// The services that cannot be written, with the cause.
    pub refusals: BTreeMap<String, ConsulError>,
    retagged: BTreeSet<String>,
    reset: BTreeSet<String>,
}

impl Ledger {
    /// Makes these the services of `workload`, and returns whether that changes anything.
    pub(crate) fn replace(&mut self, workload: &str, services: Vec<Registration>) -> bool {
        let ids = self.workloads.remove(workload).unwrap_or_default();
        let before: Vec<_> = ids.iter().filter_map(|id| self.wanted.services.remove(id)).collect();
        let changed = before != services;
        for old in &before {
            let new = services.iter().find(|new| new.service.id == old.service.id);
            if new.is_some_and(|new| new.service.tags != old.service.tags) {
                self.wanted.retagged.insert(old.service.id.clone());
            }
            // If it comes back before the next pass, Consul still has its old result.
            let gone = old.checks.iter().filter(|c| new.is_none_or(|new| !new.checks.contains(c)));
            self.wanted.reset.extend(gone.map(|check| check.id().to_owned()));
        }
        if !self.complete {
            self.withdrawn.extend(ids);
        }
        if !services.is_empty() {
            let ids = services.iter().map(|new| new.service.id.clone()).collect();
            self.workloads.insert(workload.to_owned(), ids);
        }
        self.wanted.services.extend(services.into_iter().map(|new| (new.service.id.clone(), new)));
        changed
    }

    pub(crate) fn knows(&self, workload: &str) -> bool {
        self.workloads.contains_key(workload)
    }

    pub(crate) fn wants_any(&self) -> bool {
        !self.wanted.services.is_empty()
    }

    pub(crate) fn mark_complete(&mut self) {
        self.complete = true;
        self.withdrawn = BTreeSet::new();
    }

    pub(crate) fn begin(&mut self, found: &Found, owner: &Owner) -> Pass {
        let mut ops = diff(&self.wanted, found, owner);
        ops.retain(|(op, _)| match op {
            Op::Deregister { service_id } => self.complete || self.withdrawn.contains(service_id),
            _ => true,
        });
        let taken = self.wanted.services.keys().filter_map(|id| {
            let rival = owner.rival(found.services.get(id)?)?;
            Some((id.clone(), ConsulError::Taken { id: id.clone(), owner: rival.to_owned() }))
        });
        let refusals = taken.collect();
        self.unread.extend(self.wanted.reset.iter().cloned());
        let added = ops.iter().flat_map(|(op, _)| match op {
            Op::Register { checks, .. } => checks.as_slice(),
            Op::RegisterCheck { check, .. } => std::slice::from_ref(&**check),
            Op::Deregister { .. } | Op::DeregisterCheck { .. } => &[],
        });
        self.unread.extend(added.map(|check| check.id().to_owned()));
        let Wanted { retagged, reset, .. } = &mut self.wanted;
        Pass { ops, refusals, retagged: std::mem::take(retagged), reset: std::mem::take(reset) }
    }

    /// Keeps for the next pass the requests that this pass may not have fulfilled.
    pub(crate) fn finish(&mut self, pass: Pass, cut_short: bool) {
        let Wanted { services, retagged, reset } = &mut self.wanted;
        let unsure = services.iter().filter(|(id, _)| cut_short || pass.refusals.contains_key(*id));
        for (id, Registration { checks, .. }) in unsure {
            retagged.extend(pass.retagged.get(id).cloned());
            reset.extend(checks.iter().filter_map(|check| pass.reset.get(check.id()).cloned()));
        }
        self.refusals = pass.refusals;
    }

    pub(crate) fn observe(
        &mut self,
        checks: Result<Checks, ConsulError>,
        date: Timestamp,
        now: Instant,
    ) {
        self.outage = checks.as_ref().err().cloned();
        let checks = checks.unwrap_or_default();
        let awaited =
            checks.iter().filter(|(_, state)| state.may_be_new()).filter_map(|(id, _)| {
                let is_known = self.checks.contains_key(id) && !self.unread.contains(id);
                let since = if is_known { self.awaited.get(id)?.since } else { now };
                Some((id.clone(), Awaited { since, waited: now - since }))
            });
        self.awaited = awaited.collect();
        self.checks = checks;
        self.read_at = date;
        self.unread.clear();
    }

    pub(crate) fn results(&self, workload: &str) -> Vec<CheckResult> {
        let ids = self.workloads.get(workload).into_iter().flatten();
        let services = ids.filter_map(|id| self.wanted.services.get(id));
        // A sidecar's checks are not the workload's own.
        let services = services.filter(|one| one.service.kind != crate::connect::SIDECAR_KIND);
        let checks = services.flat_map(|one| one.checks.iter().map(|c| (&one.service.id, c)));
        checks.map(|(service, check)| self.result(service, check)).collect()
    }

    fn result(&self, service: &str, check: &Check) -> CheckResult {
        let awaited = self.awaited.get(check.id());
        let is_new = awaited.is_some_and(|new| new.waited < check.first_result_within());
        let check = check.id();
        let believed =
            !is_new && !self.wanted.reset.contains(check) && !self.unread.contains(check);
        let mut result =
            CheckResult { id: check.to_owned(), time: self.read_at, ..CheckResult::default() };
        if let Some(outage) = &self.outage {
            result.output = outage.to_string();
        } else if let Some(refusal) = self.refusals.get(service) {
            result.status = CheckStatus::Critical;
            result.output = refusal.to_string();
        } else if let Some(state) = self.checks.get(check).filter(|_| believed) {
            result.status = state.verdict();
            result.output = state.output.clone();
        }
        result
    }
}
