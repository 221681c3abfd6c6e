//! All of a node's providers, as the runtime asks them.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use drover_model::{
    AssignedDevice, DeviceGroup, DeviceGroupStats, DeviceId, DeviceStats, StatValue, Statistic,
};
use futures_util::future::join_all;
use tokio::sync::watch;

use super::inventory::Reports;
use super::worker::Worker;
use super::{DeviceProvider, Inventory, NodeDevices, variables};
use crate::Runtime;

const STATS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Providers {
    pub(super) workers: Vec<Worker>,
    pub(super) reports: watch::Sender<Reports>,
    pub(super) id_variables: BTreeSet<String>,
}

impl Providers {
    pub(crate) fn start(added: Vec<(String, Arc<dyn DeviceProvider>)>) -> io::Result<Self> {
        let reports = Reports::new(added.iter().map(|(name, _)| name.clone()));
        let mut all = Self { reports: watch::Sender::new(reports), ..Self::default() };
        for (position, (name, provider)) in added.into_iter().enumerate() {
            let refusal = |cause| io::Error::other(format!("device provider {name:?}: {cause}"));
            if all.workers.iter().any(|worker| worker.name == name) {
                return Err(refusal("another has the same name".to_owned()));
            }
            for variable in provider.id_variables() {
                variables::check_name(&variable).map_err(refusal)?;
                all.id_variables.insert(variable);
            }
            let inventory = Inventory { reports: all.reports.clone(), provider: position };
            all.workers.push(Worker::start(name, provider, inventory)?);
        }
        Ok(all)
    }

    /// Asks only the providers that have a device which `is_wanted`.
    async fn stats(&self, is_wanted: impl Fn(&DeviceId) -> bool) -> Vec<DeviceGroupStats> {
        let wanted_of = |provider| {
            let mut groups: Vec<_> = self.reports.borrow().groups_of(provider).cloned().collect();
            for group in &mut groups {
                let all = std::mem::take(&mut group.instances);
                group.instances =
                    all.into_iter().filter(|it| is_wanted(&group.id_of(it))).collect();
            }
            groups.retain(|group| !group.instances.is_empty());
            groups
        };
        let asking = self.workers.iter().enumerate().filter_map(|(provider, worker)| {
            let wanted = wanted_of(provider);
            (!wanted.is_empty()).then(|| measure(worker, wanted))
        });
        let asking: Vec<_> = asking.collect();
        join_all(asking).await.concat()
    }
}

/// If the provider fails, each device's summary says why.
async fn measure(worker: &Worker, wanted: Vec<DeviceGroup>) -> Vec<DeviceGroupStats> {
    let answer = worker.call(STATS_TIMEOUT, |provider| async move { provider.stats().await }).await;
    let of_group = |group: &DeviceGroup| {
        DeviceGroupStats::of(group, |device| match &answer {
            Ok(all) => {
                let mut alike = all.iter().filter(|stats| stats.name() == group.name());
                alike.find_map(|stats| stats.instances.get(&device.id)).cloned()
            }
            Err(cause) => {
                let text = format!("no statistics from provider {:?}: {cause}", worker.name);
                Some(DeviceStats::new(Statistic::new(StatValue::Text(text))))
            }
        })
    };
    wanted.iter().map(of_group).filter(|stats| !stats.instances.is_empty()).collect()
}

impl Runtime {
    /// The devices that its providers have reported.
    pub fn devices(&self) -> NodeDevices {
        self.0.devices.reports.borrow().merged.clone()
    }

    /// Completes once [`devices`](Self::devices) has changed since this call.
    pub fn devices_changed(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut reports = self.0.devices.reports.subscribe();
        async move { reports.changed().await.unwrap_or_default() }
    }

    /// Completes once each provider has reported or failed. One that hangs does neither.
    pub async fn devices_reported(&self) {
        let mut reports = self.0.devices.reports.subscribe();
        let _sender_outlives_this = reports.wait_for(Reports::has_heard_all).await;
    }

    /// Measures all devices.
    pub async fn device_stats(&self) -> Vec<DeviceGroupStats> {
        self.0.devices.stats(|_| true).await
    }
}

impl crate::TaskContext {
    /// Measures the task's own devices. One that it shares shows what all its users do.
    pub async fn device_stats(&self) -> Vec<DeviceGroupStats> {
        let alloc = self.alloc_context().alloc();
        let own: BTreeSet<_> =
            alloc.devices_of(self.name()).flat_map(AssignedDevice::device_ids).collect();
        self.alloc_context().0.runtime.0.devices.stats(|id| own.contains(id)).await
    }
}
