//! Showing the agent in Consul, and finding its servers there.

use std::sync::Arc;
use std::time::Duration;

use drover_consul_sync::{ConsulError, ConsulSync, HttpConsul, Owner};
use drover_model::job::CheckType;
use drover_model::{CheckInstance, Period, ServiceInstance, ServiceRegistry, Workload};
use drover_rpc::calls::GetLeader;

use crate::agent::Parts;
use crate::sockets::with_port;

const PREFIX: &str = "_nomad-agent-";
const WORKLOAD: &str = "agent";
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How long to wait between rounds while all is well.
const REST: Duration = Duration::from_secs(15);

/// How an agent registers itself in Consul and discovers its servers there.
#[derive(Clone, Debug)]
pub struct Presence {
    /// The Consul agent.
    pub consul: HttpConsul,
    /// Whether it registers its own ports.
    pub advertises: bool,
    /// Whether a server without a leader joins the servers registered in Consul.
    pub joins_as_server: bool,
    /// Whether a client that reaches no server tries the servers registered in Consul.
    pub joins_as_client: bool,
    /// The name of the servers' service.
    pub server_service: String,
    /// The name of the clients' service.
    pub client_service: String,
    /// Further tags for its services.
    pub tags: Vec<String>,
}

impl Presence {
    /// Settings that enable advertising and joining, with Nomad's service names.
    pub fn new(consul: HttpConsul) -> Self {
        Self {
            consul,
            advertises: true,
            joins_as_server: true,
            joins_as_client: true,
            server_service: "nomad".into(),
            client_service: "nomad-client".into(),
            tags: Vec::new(),
        }
    }

    /// `checked` is where Consul can tell that it is up, which the gossip port cannot show.
    fn service(
        &self,
        parts: &Parts,
        name: &str,
        tag: &str,
        address: &str,
        checked: &str,
    ) -> Option<ServiceInstance> {
        let split = |address: &str| {
            address.rsplit_once(':').and_then(|(host, port)| {
                Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
            })
        };
        let mut instance = ServiceInstance::default();
        instance.id = format!("{PREFIX}{name}-{tag}-{address}");
        (instance.address, instance.port) = split(address)?;
        let (address, port) = split(checked)?;
        let id = format!("{}-open", instance.id);
        let mut check = CheckInstance { id, address, port, ..CheckInstance::default() };
        check.check.name = format!("Drover {tag}");
        check.check.kind = Some(CheckType::Tcp);
        check.check.interval = Period::from_secs(10);
        check.check.timeout = Period::from_secs(3);
        instance.service.name = name.to_owned();
        instance.service.tags = [tag.to_owned()].into_iter().chain(self.tags.clone()).collect();
        instance.checks = vec![check];
        instance.service.meta.insert("drover_region".into(), parts.config.region.clone());
        Some(instance)
    }

    pub(crate) async fn advertise(&self, parts: &Parts) -> Option<ConsulSync> {
        let mut workload = Workload::default();
        let http = parts.http_address.as_str();
        let mut ports = Vec::from_iter(
            parts.client.as_ref().map(|_| (&self.client_service, "http", http, http)),
        );
        if let Some((rpc, gossip)) = parts
            .server
            .as_ref()
            .map(|server| server.rpc_address())
            .zip(parts.gossip_address.as_deref())
        {
            ports.extend(
                [("http", http, http), ("rpc", rpc, rpc), ("serf", gossip, rpc)]
                    .map(|(tag, address, checked)| (&self.server_service, tag, address, checked)),
            );
        }
        workload.id = WORKLOAD.into();
        workload.services = ports
            .into_iter()
            .filter_map(|(name, tag, address, checked)| {
                self.service(parts, name, tag, address, checked)
            })
            .collect();
        let owner = self.advertises.then(|| {
            Owner::new(format!("{}.{}", parts.config.name, parts.config.region), PREFIX)
                .source("nomad")
        })?;
        let sync = ConsulSync::builder(self.consul.clone(), owner).start();
        if let Err(error) = sync.register(workload).await {
            tracing::warn!("the agent does not show itself in Consul: {error}");
            return None;
        }
        sync.remove_orphans();
        Some(sync)
    }

    /// Only Drover's servers of this region, though Nomad's may share their service's name.
    async fn servers(&self, region: &str, tag: &str) -> Result<Vec<String>, ConsulError> {
        let listed = self
            .consul
            .read(&format!("catalog/service/{}", self.server_service), &[("tag", tag)], 0)
            .await?
            .0
            .unwrap_or_default();
        let ours = listed
            .as_array()
            .into_iter()
            .flatten()
            .filter(|one| one["ServiceMeta"]["drover_region"] == region);
        Ok(ours
            .filter_map(|one| {
                Some(with_port(
                    one["ServiceAddress"].as_str()?,
                    one["ServicePort"].as_u64()?.try_into().ok()?,
                ))
            })
            .collect())
    }

    /// Returns whether it had to look.
    async fn look(&self, parts: &Parts) -> Result<bool, ConsulError> {
        if let Some(server) =
            parts.server.as_ref().filter(|server| self.joins_as_server && !server.has_leader())
        {
            let others = self.servers(&parts.config.region, "serf").await?;
            futures_util::future::join_all(
                others
                    .iter()
                    .filter(|address| Some(*address) != parts.gossip_address.as_ref())
                    .map(|address| server.join(address)),
            )
            .await;
            return Ok(true);
        }
        let Some(list) = parts.server_list.as_ref().filter(|_| self.joins_as_client) else {
            return Ok(false);
        };
        if !parts
            .servers
            .call(GetLeader::new())
            .await
            .is_err_and(|error| error.kind() == drover_rpc::ErrorKind::Unreachable)
        {
            return Ok(false);
        }
        let mut all = self.servers(&parts.config.region, "rpc").await?;
        let known = list.addresses();
        if all.iter().any(|address| !known.contains(address)) {
            all.extend(
                known.into_iter().filter(|address| !all.contains(address)).collect::<Vec<_>>(),
            );
            list.replace(all).await;
        }
        Ok(true)
    }

    pub(crate) async fn keep_joined(self, parts: Arc<Parts>) {
        let mut said = None;
        loop {
            let outcome = self.look(&parts).await;
            if let Some(error) =
                outcome.as_ref().err().filter(|error| said.as_ref() != Some(*error))
            {
                tracing::warn!("cannot look for servers in Consul: {error}");
            }
            said = outcome.clone().err();
            tokio::time::sleep(if outcome == Ok(false) { REST } else { LOOK_EVERY }).await;
        }
    }
}

pub(crate) async fn withdraw(sync: &ConsulSync) {
    if sync.deregister(WORKLOAD).await.is_ok()
        && let Err(error) = sync.flush().await
    {
        tracing::warn!("the agent's own services may be left in Consul: {error}");
    }
}
