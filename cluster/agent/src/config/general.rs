//! The settings outside the `server` and `client` blocks.

use std::net::{IpAddr, Ipv4Addr};

use drover_alloc_runner::templates::sockaddr;

use super::{AgentConfig, client, security, server, telemetry};
use crate::hcl1::Section;
use crate::sockets::with_port;

pub(super) fn read(root: &mut Section<'_>, is_dev: bool) -> AgentConfig {
    let mut config = AgentConfig::default();
    root.set("name", &mut config.name);
    root.set("region", &mut config.region);
    root.set("datacenter", &mut config.datacenter);
    root.set("log_level", &mut config.log_level);
    root.set("log_json", &mut config.log_json);
    root.set("leave_on_interrupt", &mut config.leave_on_interrupt);
    root.set("leave_on_terminate", &mut config.leave_on_terminate);
    config.data_dir = root.get("data_dir");
    config.response_headers = root.labels("http_api_response_headers");
    if let Some(name) = config.response_headers.iter().find(|(name, value)| {
        http::HeaderName::try_from(*name).is_err() || http::HeaderValue::try_from(*value).is_err()
    }) {
        root.refuse("http_api_response_headers", format!("cannot hold {:?}", name.0));
    }
    // There is no update check to switch off.
    root.get::<bool>("disable_update_check");
    root.get::<bool>("disable_anonymous_signature");
    root.without_effect(&[
        "enable_debug",
        "log_include_location",
        "plugin_dir",
        "rpc",
        "reporting",
    ]);
    root.unsupported(&[
        "enable_syslog",
        "eventlog",
        "keyring",
        "log_file",
        "log_rotate_bytes",
        "log_rotate_duration",
        "log_rotate_max_files",
        "sentinel",
        "syslog_facility",
    ]);
    config.ui = root.block("ui", super::ui::read);
    addresses(root, &mut config);
    root.set("insecure", &mut config.insecure);
    config.server = server::read(root);
    super::tls::read(root, &mut config);
    root.block("limits", |section| security::limits(section, &mut config));
    let acl = root.block("acl", security::acl);
    let audit_log = root.block("audit", security::audit);
    let (telemetry, labels_callers) =
        root.block("telemetry", |section| telemetry::read(section, &config.name));
    config.acl = acl.is_some();
    config.telemetry = telemetry;
    match &mut config.server {
        Some(server) => {
            server.acl = acl;
            server.audit_log = audit_log;
            server.labels_callers = labels_callers;
        }
        None if audit_log.is_some() => {
            config.warnings.push("only servers keep an audit log; set it there".into())
        }
        None => {}
    }
    (config.client, config.servers) = client::read(root);
    let has_consul = root.has("consul");
    root.block("consul", |section| super::consul::read(section, has_consul, &mut config));

    #[cfg(feature = "vault")]
    root.block("vault", |section| super::vault::read(section, &mut config));
    #[cfg(not(feature = "vault"))]
    root.refuse_unless_off("vault", "needs a program that was built with the feature `vault`");
    if config.server.is_none() && config.client.is_none() {
        root.refuse(
            "server",
            "or `client` must have `enabled = true`; to try Drover out, use `-dev`",
        );
    } else if config.data_dir.is_none() && !is_dev {
        root.refuse("data_dir", "must be set");
    }
    config
}

/// An address, or a go-sockaddr template for one.
pub(super) fn host(text: &str) -> Result<String, String> {
    let Some((template, port)) = text.trim().rsplit_once("}}") else {
        return if text.contains("provider=") {
            Err("cloud auto-join is not supported".into())
        } else {
            Ok(text.to_owned())
        };
    };
    match sockaddr::render(&format!("{template}}}}}"))?.split_whitespace().collect::<Vec<_>>()[..] {
        [] => Err("this machine has no such address".into()),
        [found] => Ok(format!("{found}{port}")),
        ref all => Err(format!("it names more than one address: {}", all.join(" "))),
    }
}

pub(super) fn host_and_port(port: u16) -> impl Fn(&str) -> Result<String, String> {
    move |text| host(text).map(|host| with_port(&host, port))
}

fn addresses(root: &mut Section<'_>, config: &mut AgentConfig) {
    let ip = |text: &str| {
        host(text)?
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .map_err(|_| "it is not an IP address".to_owned())
    };
    let bind = root.with("bind_addr", ip);
    let mut ports =
        [("http", &mut config.http), ("rpc", &mut config.rpc), ("serf", &mut config.gossip)];
    root.block("addresses", |given| {
        for (key, listen) in &mut ports {
            let address = given.with(key, ip).or(bind);
            listen.is_default_address = address.is_none();
            listen.bind.set_ip(address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()));
        }
    });
    root.block("ports", |given| {
        ports.iter_mut().for_each(|(key, listen)| {
            listen.bind.set_port(given.get(key).unwrap_or(listen.bind.port()))
        })
    });
    root.block("advertise", |given| {
        ports.iter_mut().for_each(|(key, listen)| listen.advertise = given.with(key, host))
    });
}
