//! The leader's part in Consul: identities for logging in, and the entries of gateways.

use drover_consul_sync::{HttpConsul, config_entry};
use drover_model::Job;
use drover_model::job::{Identity, Provider, Service};
use drover_rpc::CallError;

use crate::admission::{plain, require};
use crate::service_name::Variables;

/// A server's settings for Consul.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConsulConfig {
    /// The agent that the entries of gateways are written to.
    pub agent: Option<HttpConsul>,
    /// What a service logs in with, unless it has an identity of its own.
    pub service_identity: Option<Identity>,
    /// What a task with templates or a `consul` block logs in with, unless it has its own.
    pub task_identity: Option<Identity>,
}

fn identify(config: &ConsulConfig, services: &mut [Service]) {
    for service in services.iter_mut().filter(|service| service.provider == Provider::Consul) {
        service.identity =
            service.identity.take().or(config.service_identity.clone().map(Box::new));
        if let Some(identity) = &mut service.identity {
            identity.name =
                format!("consul-service_{}-{}", plain(&service.name), plain(&service.port));
            identity.service_name = service.name.clone();
        }
    }
}

pub(crate) fn admit(config: &ConsulConfig, job: &mut Job) {
    let is_scoped = |group: &drover_model::job::Group| {
        group.tasks.iter().any(|task| !job.consul_namespace_of(group, Some(&task.name)).is_empty())
    };
    let scoped: Vec<bool> = job.groups.iter().map(is_scoped).collect();
    for (group, is_scoped) in job.groups.iter_mut().zip(scoped) {
        if is_scoped {
            require(&mut group.constraints, "${attr.consul.ft.namespaces}", "=", "true");
        }
        identify(config, &mut group.services);
        for task in &mut group.tasks {
            identify(config, &mut task.services);
            let needs_one =
                (group.consul.is_some() || task.consul.is_some() || !task.templates.is_empty())
                    && task.identities.iter().all(|known| known.name != Identity::CONSUL);
            if let Some(identity) = config.task_identity.clone().filter(|_| needs_one) {
                task.identities.push_mut(identity).name = Identity::CONSUL.into();
            }
        }
    }
}

/// A refusal must not be a transient error, or the call to the leader would be retried.
pub(crate) async fn write_entries(config: &ConsulConfig, job: &Job) -> Result<(), CallError> {
    for group in &job.groups {
        for mut entry in group.services.iter().filter_map(config_entry).collect::<Vec<_>>() {
            let name = entry["Name"].as_str().unwrap_or_default();
            entry["Name"] = Variables::of_group(job, group).resolve(name).into();
            let agent = config.agent.as_ref().ok_or_else(|| {
                CallError::invalid("a gateway needs the servers to have a Consul agent")
            })?;
            let written = agent.write_entry(&entry, job.consul_namespace_of(group, None)).await;
            written.map_err(|error| {
                if error.is_outage() {
                    CallError::internal(error)
                } else {
                    CallError::invalid(error)
                }
            })?;
        }
    }
    Ok(())
}
