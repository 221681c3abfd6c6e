//! What allocations get of Consul beyond their services: tokens, sockets and Envoy's first settings.

mod envoy;
mod grpc;
mod logins;
mod proxies;
mod sockets;

use std::sync::Arc;

use drover_alloc_runner::{AllocRunner, RuntimeBuilder, workloads};
use drover_consul_sync::{ConsulSync, HttpConsul};
use drover_model::TaskPhase;
use drover_model::job::{Labels, Provider};

pub(crate) use self::logins::{began_with_agent_token, logs_in, task_token};
use crate::ClientConfig;
use crate::workload_identity::Identities;

struct Link {
    agent: HttpConsul,
    sync: ConsulSync,
    config: ClientConfig,
    identities: Identities,
    tokens: logins::Tokens,
}

pub(crate) fn add(
    runtime: RuntimeBuilder,
    config: &ClientConfig,
    agent: HttpConsul,
    sync: ConsulSync,
    identities: Identities,
) -> RuntimeBuilder {
    let link = Arc::new(Link {
        agent,
        sync,
        config: config.clone(),
        identities,
        tokens: logins::Tokens::default(),
    });
    let [for_logins, for_sockets, for_tasks] = [(); 3].map(|()| Arc::clone(&link));
    runtime
        .registry(Provider::Consul, Arc::new(logins::Logins::new(link)))
        .alloc_hook(move || logins::Logins::new(Arc::clone(&for_logins)))
        .alloc_hook(move || sockets::Sockets::new(Arc::clone(&for_sockets)))
        .task_hook(move || proxies::MeshTasks::new(Arc::clone(&for_tasks)))
}

/// Adds defaults for the node metadata that the tasks injected by admission refer to.
pub(crate) fn add_default_meta(meta: &mut Labels) {
    let image = "docker.io/envoyproxy/envoy:v${NOMAD_envoy_version}";
    for (key, value) in [
        ("sidecar_image", image),
        ("gateway_image", image),
        ("log_level", "info"),
        ("proxy_concurrency", "1"),
    ] {
        meta.entry(format!("connect.{key}")).or_insert(value.into());
    }
}

/// Whether all that runs of an allocation has announced its services.
pub(crate) fn is_heard(sync: &ConsulSync, runner: &AllocRunner) -> bool {
    let report = runner.report();
    let running: Vec<&str> = report
        .tasks
        .iter()
        .filter(|task| task.phase == TaskPhase::Running)
        .map(|task| task.name.as_str())
        .collect();
    running.is_empty()
        || running.into_iter().map(Some).chain([None]).all(|task| {
            workloads(runner.context(), task)
                .unwrap_or_default()
                .get(&Provider::Consul)
                .is_none_or(|workload| sync.knows(&workload.id))
        })
}

/// Returns once the loop that registers services has ended, if there is one.
pub(crate) async fn failed(sync: Option<ConsulSync>) {
    match sync {
        Some(sync) => sync.failed().await,
        None => std::future::pending().await,
    }
}
