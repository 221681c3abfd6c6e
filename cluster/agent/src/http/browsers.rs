//! Keeps web pages from using an operator's browser to reach the agent.

use std::net::{IpAddr, SocketAddr};

use http::header::{ACCEPT_LANGUAGE, HOST, ORIGIN, UPGRADE};
use http::uri::Authority;
use http::{HeaderName, StatusCode, request};

use super::reply::Refusal;
use super::request::{Api, Entrance, Verb};
use crate::AgentConfig;

pub(super) fn admit(api: &Api, head: &request::Parts) -> Result<(), Refusal> {
    let refuse = |why: String| Err(Refusal(StatusCode::FORBIDDEN, why));
    let header =
        |name: HeaderName| head.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = header(HOST);
    let is_from_network = matches!(api.entrance, Entrance::Network(_));
    if let Some(host) = host.filter(|host| is_from_network && is_foreign(host, &api.parts.config)) {
        return refuse(format!(
            "this agent listens on loopback, and does not answer to the name {host:?}; set `advertise.http` to it if it should"
        ));
    }
    // Nomad's clients collect garbage with a GET, which even an image's address can make.
    let changes_by_get = api.path.starts_with("/v1/client/")
        && !api.path.starts_with("/v1/client/fs/")
        && api.path.ends_with("/gc");
    let is_from_elsewhere =
        match (header(const { HeaderName::from_static("sec-fetch-site") }), header(ORIGIN)) {
            (Some(site), _) => !matches!(site, "same-origin" | "none"),
            (None, Some(origin)) => origin
                .split_once("://")
                .zip(host)
                .is_none_or(|((_, page), host)| !page.eq_ignore_ascii_case(host)),
            // Over plain HTTP a browser's GET may not say where it comes from, but it names a language.
            (None, None) => changes_by_get && head.headers.contains_key(ACCEPT_LANGUAGE),
        };
    if is_from_elsewhere
        && (api.verb != Verb::Get || changes_by_get || head.headers.contains_key(UPGRADE))
    {
        return refuse("a web page of another origin may not change anything".into());
    }
    Ok(())
}

/// Whether `host` may be a page's own name, pointed at loopback. Under TLS the certificate rules that out.
fn is_foreign(host: &str, config: &AgentConfig) -> bool {
    let is_loopback = || host.parse().is_ok_and(|address: SocketAddr| address.ip().is_loopback());
    if config.https || !config.http.bind.ip().is_loopback() || is_loopback() {
        return false;
    }
    let name_in = |address: &str| {
        Some(
            address
                .parse::<Authority>()
                .ok()?
                .host()
                .trim_matches(['[', ']'])
                .trim_end_matches('.')
                .to_ascii_lowercase(),
        )
    };
    name_in(host).is_none_or(|name| {
        let is_local = name
            .parse()
            .map_or(name == "localhost", |ip: IpAddr| ip.is_loopback() || ip.is_unspecified());
        !is_local && config.http.advertise.as_deref().and_then(name_in) != Some(name)
    })
}
