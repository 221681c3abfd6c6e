//! The `consul` block.

use drover_consul_sync::HttpConsul;
use drover_model::{ClientTls, Period, Secret};

use super::AgentConfig;
use super::outside::{client_tls, files_below, identity};
use crate::Presence;
use crate::hcl1::Section;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// What the block leaves out comes from the variables that Consul's own commands read.
fn certificates(section: &mut Section<'_>, warnings: &mut Vec<String>) -> ClientTls {
    let mut tls = client_tls(section);
    tls.skip_verify = section.get("verify_ssl") == Some(false);
    if tls.ca_files.is_empty() {
        tls.ca_files.extend(variable("CONSUL_CACERT").map(Into::into));
        match variable("CONSUL_CAPATH").map(|folder| files_below(folder.as_ref())) {
            Some(Err(why)) => warnings.push(format!("CONSUL_CAPATH is not used: {why}")),
            found => tls.ca_files.extend(found.into_iter().flatten().flatten()),
        }
    }
    let own = variable("CONSUL_CLIENT_CERT").zip(variable("CONSUL_CLIENT_KEY"));
    tls.identity = tls.identity.or(own.map(|(chain, key)| (chain.into(), key.into())));
    tls
}

fn connect(
    section: &mut Section<'_>,
    tls: ClientTls,
    warnings: &mut Vec<String>,
) -> Option<HttpConsul> {
    let is_secure = section.get("ssl");
    let is_secure =
        is_secure.unwrap_or(variable("CONSUL_HTTP_SSL").is_some_and(|value| value == "true"));
    let token = section
        .get::<String>("token")
        .filter(|token| !token.is_empty())
        .or(variable("CONSUL_HTTP_TOKEN"));
    let timeout = section.get::<Period>("timeout");
    let mut agent = section.with("address", HttpConsul::new).or_else(|| {
        HttpConsul::new(&variable("CONSUL_HTTP_ADDR").unwrap_or("127.0.0.1:8500".into()))
            .map_err(|why| {
                warnings.push(format!("Consul is not used, for CONSUL_HTTP_ADDR: {why}"))
            })
            .ok()
    })?;
    if is_secure || agent.tls_settings().is_some() {
        agent = agent.tls(tls);
    }
    agent = token.map(Secret::new).into_iter().fold(agent, HttpConsul::token);
    Some(timeout.map(Period::as_duration).into_iter().fold(agent, HttpConsul::timeout))
}

/// Without a block, an agent neither shows itself in Consul nor joins what it finds there.
pub(super) fn read(section: &mut Section<'_>, is_given: bool, config: &mut AgentConfig) {
    let tls = certificates(section, &mut config.warnings);
    let agent = connect(section, tls.clone(), &mut config.warnings);
    section.without_effect(&["allow_unauthenticated", "checks_use_advertise"]);
    section.unsupported(&["auth", "namespace"]);
    if section.get("share_ssl") == Some(false) {
        section.refuse("share_ssl", "= false is not supported");
    }
    if section.get::<String>("name").is_some_and(|name| name != "default") {
        section.refuse("name", "must be \"default\": there is only one Consul");
    }
    let service_identity = identity(section, "service_identity");
    let task_identity = identity(section, "task_identity");
    if let Some(server) = &mut config.server {
        server.consul.agent = agent.clone();
        server.consul.service_identity = service_identity;
        server.consul.task_identity = task_identity;
    }
    let mut unused = drover_client::ClientConfig::new("");
    let client = config.client.as_mut().unwrap_or(&mut unused);
    client.consul = agent.clone();
    client.consul_grpc_address = section
        .with("grpc_address", super::general::host)
        .filter(|address| !address.is_empty())
        .or(variable("CONSUL_GRPC_ADDR"));
    client.consul_grpc_ca_file = section
        .get::<String>("grpc_ca_file")
        .filter(|file| !file.is_empty())
        .or(variable("CONSUL_GRPC_CACERT"))
        .map(Into::into);
    client.consul_ca_files = tls.ca_files;
    section.set("service_auth_method", &mut client.consul_service_method);
    section.set("task_auth_method", &mut client.consul_task_method);

    let Some(mut presence) = agent.map(Presence::new) else { return };
    section.set("auto_advertise", &mut presence.advertises);
    section.set("server_auto_join", &mut presence.joins_as_server);
    section.set("client_auto_join", &mut presence.joins_as_client);
    section.set("server_service_name", &mut presence.server_service);
    section.set("client_service_name", &mut presence.client_service);
    presence.tags = section.list("tags", str::parse);
    config.presence = is_given.then_some(presence);
}
