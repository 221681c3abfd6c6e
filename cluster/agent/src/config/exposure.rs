//! Keeps an agent that would trust anybody off the network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use super::{AgentConfig, Listen};
use crate::AgentError;

impl AgentConfig {
    /// Whether the cluster issues the certificates with which this agent knows the others.
    pub fn uses_join_secret(&self) -> bool {
        let wants_tls = self.secure_rpc || (self.https && self.tls.is_none());
        !self.has_own_rpc_certificates()
            && (self.has_acl() || self.join_secret.is_some() || wants_tls)
    }

    pub(crate) fn has_own_rpc_certificates(&self) -> bool {
        self.secure_rpc && self.tls.is_some()
    }

    fn has_acl(&self) -> bool {
        self.acl || self.server.as_ref().is_some_and(|server| server.acl.is_some())
    }

    /// Whether nothing but access control stands between a caller at `address` and the cluster.
    pub(crate) fn relies_on_acl_for(&self, address: IpAddr) -> bool {
        let is_open_anyway = self.insecure || self.verifies_https_callers();
        self.has_acl() && !is_open_anyway && !address.to_canonical().is_loopback()
    }

    /// Whether only callers with a certificate of the operator's reach the API.
    fn verifies_https_callers(&self) -> bool {
        self.https && self.tls.as_ref().is_some_and(|tls| tls.verify_https_client)
    }

    /// The ports beyond loopback at which anybody could change the cluster.
    fn open_ports(&self) -> Vec<(&'static str, &Listen)> {
        let is_authenticated = self.has_own_rpc_certificates() || self.uses_join_secret();
        let is_rpc_open = self.server.is_some() && (!is_authenticated || self.rpc_upgrade_mode);
        let ports = [
            ("HTTP", &self.http, !self.has_acl() && !self.verifies_https_callers()),
            ("RPC", &self.rpc, is_rpc_open),
            ("gossip", &self.gossip, is_rpc_open),
        ];
        let open =
            ports.into_iter().filter(|(_, listen, is_open)| *is_open && listen.is_on_network());
        open.map(|(what, listen, _)| (what, listen)).collect()
    }

    /// A warning, if anybody who can reach the agent's ports can use them.
    pub fn exposure(&self) -> Option<String> {
        let open = self.open_ports();
        let open: Vec<String> =
            open.iter().map(|(what, listen)| format!("{what} on {}", listen.bind)).collect();
        (!open.is_empty()).then(|| {
            format!(
                "whoever can reach {} can run any program on the cluster's nodes",
                open.join(" or ")
            )
        })
    }

    /// Makes sure that the agent trusts nobody on the network, unless it is `insecure`, and returns
    /// what its operator should know. [`AgentBuilder::start`](crate::AgentBuilder::start) calls it.
    ///
    /// An open port whose address was left to the default moves to loopback, if no other machine
    /// seems to need it. Any other is an error.
    pub fn secure(&mut self) -> Result<Vec<String>, AgentError> {
        let mut notes = Vec::new();
        match self.exposure() {
            None => {}
            Some(exposure) if self.insecure => {
                notes.push(format!("THIS AGENT IS OPEN: {exposure}"))
            }
            Some(exposure) if self.is_needed_on_network() => {
                return Err(AgentError::Exposed { exposure, is_upgrading: self.rpc_upgrade_mode });
            }
            Some(_) => {
                let open: Vec<&str> = self.open_ports().iter().map(|(what, _)| *what).collect();
                for (what, listen) in
                    [("HTTP", &mut self.http), ("RPC", &mut self.rpc), ("gossip", &mut self.gossip)]
                {
                    if open.contains(&what) {
                        listen.bind.set_ip(Ipv4Addr::LOCALHOST.into());
                    }
                }
                notes.push(format!(
                    "only this machine can reach {}, since anybody could use that; `acl {{ enabled = true }}` makes it safe for the network",
                    open.join(", ")
                ));
            }
        }
        if self.has_acl() && !self.https && self.http.is_on_network() {
            notes.push(
                "tokens reach the API unencrypted; `tls { http = true }` encrypts them".into(),
            );
        }
        let has_plain_gossip =
            self.server.as_ref().is_some_and(|server| server.gossip_key.is_none());
        if has_plain_gossip && self.has_own_rpc_certificates() && self.gossip.is_on_network() {
            notes.push("gossip is not encrypted; set `server.encrypt` on every server".into());
        }
        Ok(notes)
    }

    fn is_needed_on_network(&self) -> bool {
        let open = self.open_ports();
        let is_asked_for = open.iter().any(|(_, listen)| {
            !listen.is_default_address || listen.advertise.as_deref().is_some_and(is_remote)
        });
        let has_others = |server: &drover_server::ServerConfig| {
            // A folder that cannot be read stops the server, with a better message than this one.
            let folder = self.data_dir.as_deref().and_then(|top| self.server_folder(top));
            let founders =
                folder.and_then(|folder| drover_server::founders_addresses(&folder).ok());
            server.bootstrap_expect != 1
                || !server.join.is_empty()
                || founders.iter().flatten().any(|address| is_remote(address))
        };
        is_asked_for
            || (open.iter().any(|(what, _)| *what != "HTTP")
                && self.server.as_ref().is_some_and(has_others))
    }

    /// Where its server keeps its state, if the agent's folder is `top`.
    pub(crate) fn server_folder(&self, top: &Path) -> Option<std::path::PathBuf> {
        Some(top.join(self.server.as_ref()?.data_dir.clone().unwrap_or_default()).join("server"))
    }
}

impl Listen {
    fn is_on_network(&self) -> bool {
        !self.bind.ip().to_canonical().is_loopback()
    }
}

/// `address` is a host, with or without a port.
fn is_remote(address: &str) -> bool {
    let ip = address.parse::<SocketAddr>().map(|with_port| with_port.ip());
    match ip.or_else(|_| address.parse::<IpAddr>()) {
        Ok(ip) => !ip.is_loopback(),
        Err(_) => address.split(':').next() != Some("localhost"),
    }
}
