//! The `acl`, `audit` and `limits` blocks.

use std::num::NonZeroU32;
use std::path::PathBuf;

use drover_model::Secret;
use drover_server::{AclConfig, RateLimit, ServerConfig};

use super::AgentConfig;
use crate::hcl1::Section;

pub(super) fn acl(section: &mut Section<'_>) -> Option<AclConfig> {
    let mut config = AclConfig::default();
    config.replication_token = section
        .get::<String>("replication_token")
        .filter(|token| !token.is_empty())
        .map(Secret::new);
    section.set("token_min_expiration_ttl", &mut config.min_token_ttl);
    section.set("token_max_expiration_ttl", &mut config.max_token_ttl);
    // Clients cache no rights: they ask a server each time.
    section.without_effect(&["policy_ttl", "role_ttl", "token_ttl"]);
    section.get("enabled").unwrap_or(false).then_some(config)
}

/// The file, which is within `data_dir` if its path is relative.
pub(super) fn audit(section: &mut Section<'_>) -> Option<PathBuf> {
    let mut file = PathBuf::from("audit/audit.log");
    let mut sinks = 0;
    section.named("sink", |_, sink| {
        sinks += 1;
        sink.set("path", &mut file);
        for (key, only) in
            [("type", "file"), ("format", "json"), ("delivery_guarantee", "best-effort")]
        {
            sink.with(key, |given| {
                if given == only { Ok(()) } else { Err(format!("only {only:?} is supported")) }
            });
        }
        sink.unsupported(&["mode", "rotate_bytes", "rotate_duration", "rotate_max_files"]);
    });
    if sinks > 1 {
        section.refuse("sink", "can be given only once");
    }
    section.unsupported(&["filter"]);
    section.get("enabled").unwrap_or(false).then_some(file)
}

/// Follows the reading of `server`, whose limits are among these.
pub(super) fn limits(limits: &mut Section<'_>, config: &mut AgentConfig) {
    let connections = |given: Option<usize>| Some(given.unwrap_or(100)).filter(|&limit| limit > 0);
    config.max_http_connections = connections(limits.get("http_max_conns_per_client"));
    limits.set("http_max_body_bytes", &mut config.max_body_bytes);
    limits.without_effect(&["https_handshake_timeout", "rpc_handshake_timeout"]);
    if config.server.is_none() {
        let of_servers = ["requests_per_second", "variable_max_bytes", "dispatch_max_bytes"];
        for key in of_servers.into_iter().filter(|key| limits.has(key)) {
            config.warnings.push(format!("only servers apply `limits.{key}`; set it there"));
        }
    }
    let mut unused = ServerConfig::default();
    let server = config.server.as_mut().unwrap_or(&mut unused);
    server.max_connections_per_address = connections(limits.get("rpc_max_conns_per_client"));
    server.rate_limit = rate_limit(limits);
    limits.set("variable_max_bytes", &mut server.max_variable_bytes);
    limits.set("dispatch_max_bytes", &mut server.max_payload_bytes);
}

fn rate_limit(limits: &mut Section<'_>) -> Option<RateLimit> {
    let per_second = limits.get("requests_per_second").and_then(NonZeroU32::new);
    let burst = limits.get("request_burst");
    if per_second.is_none() && burst.is_some() {
        limits.refuse("request_burst", "needs `requests_per_second`");
    }
    per_second.map(|per_second| RateLimit::new(per_second, burst.unwrap_or(per_second)))
}
