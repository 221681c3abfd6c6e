//! The `tls` block and the join secret.

use drover_model::Period;
use drover_rpc::{JoinSecret, MAX_CERTIFICATE_TTL, TlsSettings};

use super::AgentConfig;
use crate::hcl1::Section;

/// The variable that stands in for `join_secret`.
pub const JOIN_SECRET_VARIABLE: &str = "DROVER_JOIN_SECRET";

/// Certificates hold whole seconds, and a third of this must leave time to renew them.
const MIN_CERTIFICATE_TTL: Period = Period::from_secs(10);

/// Follows the reading of `server`.
pub(super) fn read(root: &mut Section<'_>, config: &mut AgentConfig) {
    root.block("tls", |section| tls(section, config));
    // Not with `Section::with`, whose complaint would quote the secret.
    let in_file = root.get::<String>("join_secret").filter(|text| !text.trim().is_empty());
    let in_variable =
        std::env::var(JOIN_SECRET_VARIABLE).ok().filter(|text| !text.trim().is_empty());
    if config.has_own_rpc_certificates() {
        const UNUSED: &str = "has no use beside certificates of your own for RPC";
        if in_file.is_some() {
            root.refuse("join_secret", UNUSED);
        } else if in_variable.is_some() {
            config.warnings.push(format!("{JOIN_SECRET_VARIABLE} {UNUSED}"));
        }
        return;
    }
    let source =
        if in_file.is_some() { String::new() } else { format!("(from {JOIN_SECRET_VARIABLE}) ") };
    match in_file.or(in_variable).map(|text| text.parse::<JoinSecret>()).transpose() {
        Err(error) => root.refuse("join_secret", format!("{source}cannot be used: {error}")),
        Ok(Some(secret)) if config.server.is_some() && !secret.admits_servers() => {
            root.refuse(
                "join_secret",
                format!("{source}admits only clients, and this is a server"),
            );
        }
        Ok(secret) => config.join_secret = secret,
    }
}

fn tls(section: &mut Section<'_>, config: &mut AgentConfig) {
    let mut tls = TlsSettings::default();
    section.set("http", &mut config.https);
    section.set("rpc", &mut config.secure_rpc);
    section.set("rpc_upgrade_mode", &mut config.rpc_upgrade_mode);
    section.set("verify_server_hostname", &mut tls.verify_names);
    section.set("verify_https_client", &mut tls.verify_https_client);
    let files = [
        ("ca_file", &mut tls.ca_file),
        ("cert_file", &mut tls.cert_file),
        ("key_file", &mut tls.key_file),
    ];
    let is_on = config.https || config.secure_rpc;
    let has_files = is_on && files.iter().any(|(key, _)| section.has(key));
    for (key, file) in files {
        section.set(key, file);
        if has_files && !section.has(key) {
            section.refuse(
                key,
                "must be set; with none of the three files the cluster issues the certificates",
            );
        }
    }
    if is_on && !has_files && tls.verify_https_client {
        section.refuse(
            "verify_https_client",
            "needs certificates of your own; the cluster issues none to users",
        );
    }
    if is_on && !has_files && !tls.verify_names {
        section.refuse(
            "verify_server_hostname",
            "is always on for certificates that the cluster issues",
        );
    }
    let is_only_13 = |version: &str| match version {
        "tls12" => Ok(false),
        "tls13" => Ok(true),
        _ => Err("use tls12 or tls13"),
    };
    config.only_tls13 = section.with("tls_min_version", is_only_13).unwrap_or(false);
    tls.only_tls13 = config.only_tls13;
    section.without_effect(&["tls_prefer_server_cipher_suites"]);
    section.unsupported(&["tls_cipher_suites"]);
    config.tls = has_files.then_some(tls);
    issuing(section, config);
}

/// What servers put into the certificates that they issue.
fn issuing(section: &mut Section<'_>, config: &mut AgentConfig) {
    let ttl = section.get::<Period>("certificate_ttl");
    let hosts = section.list("certificate_hosts", super::general::host);
    let has_own = config.has_own_rpc_certificates();
    let Some(server) = config.server.as_mut().filter(|_| !has_own) else {
        for key in ["certificate_ttl", "certificate_hosts"] {
            if section.has(key) {
                config
                    .warnings
                    .push(format!("only servers that issue certificates apply `tls.{key}`"));
            }
        }
        return;
    };
    if ttl.is_some_and(|ttl| !(MIN_CERTIFICATE_TTL..=MAX_CERTIFICATE_TTL).contains(&ttl)) {
        section.refuse("certificate_ttl", "must be between 10s and 8760h");
    }
    server.certificate_ttl = ttl.unwrap_or(server.certificate_ttl);
    server.certificate_hosts = hosts;
}
