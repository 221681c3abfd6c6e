//! Which of the Consul agent's gRPC ports proxies use, and whether with TLS.

use std::path::PathBuf;

use drover_consul_sync::{AgentInfo, ConsulError};

use super::Link;

const USUAL_PORT: u16 = 8502;

pub(super) struct Grpc {
    /// `HOST:PORT` or `unix:///PATH`.
    pub(super) address: String,
    pub(super) has_tls: bool,
}

fn without_http_scheme(address: &str) -> &str {
    let bare = address.strip_prefix("https://").or(address.strip_prefix("http://"));
    bare.unwrap_or(address).trim_end_matches('/')
}

impl Link {
    /// The authorities for the port with TLS: its own, or else those for HTTPS.
    pub(super) fn grpc_authorities(&self) -> &[PathBuf] {
        let of_https = self.agent.tls_settings().map_or(&[][..], |tls| &tls.ca_files);
        [self.config.consul_grpc_ca_file.as_slice(), of_https, &self.config.consul_ca_files]
            .into_iter()
            .find(|files| !files.is_empty())
            .unwrap_or_default()
    }

    pub(super) fn grpc(&self, agent: &AgentInfo) -> Grpc {
        let plain = agent.grpc_plain_port;
        let secure = agent.grpc_tls_port;
        let is_set_up_for_tls = self.config.consul_grpc_ca_file.is_some()
            || self.agent.tls_settings().is_some() && !self.grpc_authorities().is_empty();
        let Some(given) = &self.config.consul_grpc_address else {
            let secure = secure.filter(|_| is_set_up_for_tls || plain.is_none());
            let host = self.agent.address().rsplit_once(':').map(|(host, _)| host);
            let host = host.filter(|host| *host != "unix").unwrap_or("127.0.0.1");
            let port = secure.or(plain).unwrap_or(USUAL_PORT);
            return Grpc { address: format!("{host}:{port}"), has_tls: secure.is_some() };
        };
        let address = without_http_scheme(given).to_owned();
        let has_tls = match address.rsplit_once(':').and_then(|(_, port)| port.parse().ok()) {
            _ if given.starts_with("http://") => false,
            _ if given.starts_with("https://") => true,
            Some(port) if secure == Some(port) => true,
            Some(port) if plain == Some(port) => false,
            // A socket, or a port that is forwarded.
            _ => self.config.consul_grpc_ca_file.is_some() || secure.is_some() && plain.is_none(),
        };
        Grpc { address, has_tls }
    }

    /// The gRPC address that proxies use. The agent is asked only if the operator has set none.
    pub(super) async fn grpc_address(&self) -> Result<String, ConsulError> {
        Ok(match &self.config.consul_grpc_address {
            Some(given) => without_http_scheme(given).to_owned(),
            None => self.grpc(&self.sync.describe().await?).address,
        })
    }
}
