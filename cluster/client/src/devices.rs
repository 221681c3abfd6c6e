//! Keeping the node's description in step with its device providers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use drover_alloc_runner::{DeclaredDevices, DeclaredGroup, Runtime, RuntimeBuilder};
use drover_model::Node;

use crate::client::Core;
use crate::{ClientConfig, ClientError};

/// The name of the provider of the devices in the node's settings.
const DECLARED: &str = "settings";
/// Followed by a provider's name, the attribute that says why it does not work.
const PROBLEM: &str = "unique.device.error.";
/// How long a node that starts waits for its providers, so as not to register without its devices.
const FIRST_REPORT: Duration = Duration::from_secs(3);
/// Each change is a write on the servers, so a device that flaps must not cause them without end.
const LEAST_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) fn add_declared(
    runtime: RuntimeBuilder,
    config: &ClientConfig,
) -> Result<RuntimeBuilder, ClientError> {
    let plain = config.node.devices.iter().cloned().map(DeclaredGroup::from);
    let groups: Vec<_> = config.devices.iter().cloned().chain(plain).collect();
    if groups.is_empty() {
        return Ok(runtime);
    }
    let declared =
        DeclaredDevices::new(groups).map_err(|error| ClientError::Machine(error.to_string()))?;
    Ok(runtime.device_provider(DECLARED, declared))
}

pub(crate) async fn wait_for_first_reports(runtime: &Runtime) {
    let _logged_later = tokio::time::timeout(FIRST_REPORT, runtime.devices_reported()).await;
}

/// Gives `node` its devices as they are now.
pub(crate) fn describe(node: &mut Node, runtime: &Runtime) {
    let found = runtime.devices();
    node.devices = found.groups;
    node.attributes.retain(|name, _| !name.starts_with(PROBLEM));
    let problems = found.problems.into_iter();
    node.attributes.extend(problems.map(|(name, cause)| (format!("{PROBLEM}{name}"), cause)));
}

pub(crate) async fn keep_described(core: Arc<Core>) {
    let mut logged = BTreeMap::new();
    loop {
        let changed = core.runtime.devices_changed();
        core.describe(|node| describe(node, &core.runtime));
        let problems = core.runtime.devices().problems;
        for (name, cause) in problems.iter().filter(|&(name, now)| logged.get(name) != Some(now)) {
            tracing::warn!("the device provider {name:?} does not work: {cause}");
        }
        logged = problems;
        tokio::join!(changed, tokio::time::sleep(LEAST_INTERVAL));
    }
}
