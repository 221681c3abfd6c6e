//! Native discovery: services go to the cluster's own catalogue, and the node runs their checks.

mod probe;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use drover_alloc_runner::BackgroundTask;
use drover_model::job::{CheckType, OnUpdate};
use drover_model::{
    AllocId, CheckInstance, CheckResult, CheckStatus, RegistryError, ServiceInstance,
    ServiceRegistration, ServiceRegistry, Workload,
};
use drover_rpc::calls::CheckReport;
use tokio::sync::watch;

use crate::client::lock;
use crate::outbox::Outbox;

/// The first retry delay of a check that has never passed. It grows up to the check's interval.
const FIRST_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct NativeRegistry {
    outbox: Arc<Outbox>,
    workloads: Mutex<BTreeMap<String, Entry>>,
    /// Sent to when a check comes, goes or changes its status.
    changes: watch::Sender<()>,
}

struct Entry {
    workload: Workload,
    checks: BTreeMap<String, Running>,
}

struct Running {
    result: Arc<Mutex<CheckResult>>,
    _task: BackgroundTask,
}

impl NativeRegistry {
    pub(crate) fn new(outbox: Arc<Outbox>) -> Self {
        Self { outbox, workloads: Mutex::default(), changes: watch::Sender::new(()) }
    }

    pub(crate) fn reports(&self, alloc: AllocId) -> Vec<CheckReport> {
        let mut reports = Vec::new();
        for entry in of_alloc(&lock(&self.workloads), alloc) {
            for (instance, check) in checks(&entry.workload) {
                let report = CheckReport {
                    check: check.check.name.clone(),
                    service: instance.service.name.clone(),
                    task: entry.workload.task.clone(),
                    readiness_only: check.check.on_update == Some(OnUpdate::Ignore),
                    result: lock(&entry.checks[&check.id].result).clone(),
                };
                reports.push(report);
            }
        }
        reports
    }

    /// Tells the servers again of the services of `alloc`, if it has any.
    pub(crate) fn offer_again(&self, alloc: AllocId) {
        let workloads = lock(&self.workloads);
        if of_alloc(&workloads, alloc).next().is_some() {
            self.announce(&workloads, alloc);
        }
    }

    fn start(&self, check: CheckInstance) -> Running {
        let mut pending = CheckResult::default();
        pending.id.clone_from(&check.id);
        let result = Arc::new(Mutex::new(pending));
        let latest = Arc::clone(&result);
        let changes = self.changes.clone();
        let task = BackgroundTask::start(async move {
            let interval = check.check.interval.as_duration().max(FIRST_PAUSE);
            let mut pause = FIRST_PAUSE;
            loop {
                let result = probe::run(&check).await;
                let status = result.status;
                if std::mem::replace(&mut *lock(&latest), result).status != status {
                    changes.send_replace(());
                }
                pause = if status == CheckStatus::Passing { interval } else { pause };
                tokio::time::sleep(pause).await;
                pause = interval.min(pause * 2);
            }
        });
        Running { result, _task: task }
    }

    fn announce(&self, workloads: &BTreeMap<String, Entry>, alloc: AllocId) {
        let registration = |instance: &ServiceInstance| ServiceRegistration {
            id: instance.id.clone(),
            name: instance.service.name.clone(),
            tags: instance.service.tags.clone(),
            address: instance.address.clone(),
            port: instance.port,
            ..ServiceRegistration::default()
        };
        self.outbox.offer(
            alloc,
            of_alloc(workloads, alloc)
                .flat_map(|entry| &entry.workload.services)
                .map(registration)
                .collect(),
        );
        self.changes.send_replace(());
    }
}

/// A workload's id begins with its allocation's.
fn of_alloc(workloads: &BTreeMap<String, Entry>, alloc: AllocId) -> impl Iterator<Item = &Entry> {
    workloads
        .range(alloc.to_string()..)
        .map(|(_, entry)| entry)
        .take_while(move |entry| entry.workload.alloc_id == Some(alloc))
}

fn checks(workload: &Workload) -> impl Iterator<Item = (&ServiceInstance, &CheckInstance)> {
    workload
        .services
        .iter()
        .flat_map(|instance| instance.checks.iter().map(move |check| (instance, check)))
}

#[async_trait]
impl ServiceRegistry for NativeRegistry {
    async fn register(&self, workload: Workload) -> Result<(), RegistryError> {
        let can_run = |check: &CheckInstance| {
            matches!(check.check.kind, Some(CheckType::Tcp | CheckType::Http))
        };
        if let Some((instance, _)) = checks(&workload).find(|(_, check)| !can_run(check)) {
            return Err(RegistryError::Unsupported {
                service: instance.service.name.clone(),
                reason: "native checks are tcp or http".into(),
            });
        }
        let mut workloads = lock(&self.workloads);
        let mut before =
            workloads.remove(&workload.id).map(|entry| entry.checks).unwrap_or_default();
        let keep_or_start = |(_, check): (_, &CheckInstance)| {
            (
                check.id.clone(),
                before.remove(&check.id).unwrap_or_else(|| self.start(check.clone())),
            )
        };
        let checks = checks(&workload).map(keep_or_start).collect();
        let alloc = workload.alloc_id;
        workloads.insert(workload.id.clone(), Entry { workload, checks });
        alloc.into_iter().for_each(|alloc| self.announce(&workloads, alloc));
        Ok(())
    }

    async fn deregister(&self, workload: &str) -> Result<(), RegistryError> {
        let mut workloads = lock(&self.workloads);
        workloads.remove(workload);
        // Even one that is unknown here may have been announced before a restart.
        if let Some(alloc) =
            workload.get(..AllocId::MIN.to_string().len()).and_then(|id| id.parse().ok())
        {
            self.announce(&workloads, alloc);
        }
        Ok(())
    }

    async fn check_results(
        &self,
        workload: &str,
        known: Option<&[CheckResult]>,
    ) -> Vec<CheckResult> {
        let mut changes = self.changes.subscribe();
        loop {
            let of = |entry: &Entry| {
                checks(&entry.workload)
                    .map(|(_, check)| lock(&entry.checks[&check.id].result).clone())
                    .collect()
            };
            let results: Vec<CheckResult> =
                lock(&self.workloads).get(workload).map(of).unwrap_or_default();
            if known.is_none_or(|known| !CheckResult::same_statuses(known, &results))
                || changes.changed().await.is_err()
            {
                return results;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use drover_model::Period;
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn an_https_check_is_taken_and_speaks_tls() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut check = CheckInstance {
            address: "127.0.0.1".into(),
            port: listener.local_addr().unwrap().port(),
            ..CheckInstance::default()
        };
        check.check.kind = Some(CheckType::Http);
        check.check.protocol = "https".into();
        check.check.tls_skip_verify = true;
        check.check.timeout = Period::from_secs(60);
        let mut workload = Workload::default();
        let mut service = ServiceInstance::default();
        service.checks.push(check);
        workload.services.push(service);

        let registry = NativeRegistry::new(Arc::default());
        registry.register(workload).await.unwrap();
        const HANDSHAKE: u8 = 22;
        let accepted = tokio::time::timeout(std::time::Duration::from_secs(60), listener.accept());
        let (mut socket, _) = accepted.await.expect("it never happened").unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), HANDSHAKE);
    }
}
