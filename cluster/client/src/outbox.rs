//! What the servers have yet to hear about allocations. All that waits goes in one call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use drover_model::{AllocId, AllocReport, ServiceRegistration};
use drover_rpc::Peer;
use drover_rpc::calls::ReportAllocs;
use tokio::sync::Notify;

use crate::client::{Core, lock};
use crate::retry::Retry;

/// Keeps a log entry small.
const ALLOCS_IN_A_CALL: usize = 512;

/// Each stays here until it is acknowledged, unless a newer one replaces it.
#[derive(Default)]
struct Unsent {
    reports: BTreeMap<AllocId, AllocReport>,
    /// Those reported since the call in flight was made. Even the same report must go again, since
    /// it may answer a change that the servers have made after that call.
    fresh: BTreeSet<AllocId>,
    services: BTreeMap<AllocId, Vec<ServiceRegistration>>,
}

#[derive(Default)]
pub(crate) struct Outbox {
    unsent: Mutex<Unsent>,
    news: Notify,
    /// Notified when the end of an allocation has been acknowledged.
    pub(crate) ended: Notify,
}

impl Outbox {
    pub(crate) fn report(&self, report: AllocReport) {
        let mut unsent = lock(&self.unsent);
        unsent.fresh.insert(report.id);
        unsent.reports.insert(report.id, report);
        self.news.notify_one();
    }

    pub(crate) fn offer(&self, alloc: AllocId, services: Vec<ServiceRegistration>) {
        lock(&self.unsent).services.insert(alloc, services);
        self.news.notify_one();
    }

    pub(crate) fn holds(&self, alloc: AllocId) -> bool {
        lock(&self.unsent).reports.contains_key(&alloc)
    }

    pub(crate) async fn deliver(core: Arc<Core>, servers: Peer) {
        let outbox = &core.outbox;
        let mut retry = Retry::default();
        let _never_closed = core.is_registered.subscribe().wait_for(|&is_so| is_so).await.map(drop);
        loop {
            let mut call = ReportAllocs::new(core.id, Vec::new());
            {
                let mut unsent = lock(&outbox.unsent);
                unsent.fresh.clear();
                call.reports = unsent.reports.values().take(ALLOCS_IN_A_CALL).cloned().collect();
                call.services = unsent
                    .services
                    .iter()
                    .take(ALLOCS_IN_A_CALL)
                    .map(|(&id, services)| (id, services.clone()))
                    .collect();
            }
            if call.reports.is_empty() && call.services.is_empty() {
                outbox.news.notified().await;
            } else if let Err(error) = servers.call(call.clone()).await {
                retry.after("report on allocations", &error).await;
            } else {
                retry = Retry::default();
                outbox.acknowledge(&call);
            }
        }
    }

    fn acknowledge(&self, sent: &ReportAllocs) {
        let mut unsent = lock(&self.unsent);
        for report in &sent.reports {
            if !unsent.fresh.contains(&report.id) {
                unsent.reports.remove(&report.id);
            }
        }
        unsent.services.retain(|id, services| sent.services.get(id) != Some(services));
        if sent.reports.iter().any(|report| report.status.is_terminal()) {
            self.ended.notify_one();
        }
    }
}
