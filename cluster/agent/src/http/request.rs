//! What every request may say, read once.

use std::fmt::Display;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use drover_model::{Index, JobKey, Namespace, RequestId, Secret};
use drover_rpc::threads::LARGE_BYTES;
use drover_rpc::{Credential, Options, Via};
use http::{Method, StatusCode, request};
use hyper::body::Incoming;

use super::ConnectionSlot;
use super::body::Body;
use super::reply::Refusal;
use crate::agent::Parts;

const READ_HEADERS: [&str; 5] =
    ["x-nomad-token", "authorization", "x-nomad-namespace", "x-vault-token", "sec-websocket-key"];

/// Nomad takes POST for PUT.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Get,
    Put,
    Delete,
}

impl Verb {
    pub(super) fn as_str(self) -> &'static str {
        ["GET", "PUT", "DELETE"][self as usize]
    }
}

/// Where a connection has come in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entrance {
    Network(IpAddr),
    /// The socket that only the agent's own user can reach.
    Owner,
    Task,
}

pub(super) struct Api {
    pub(super) parts: Arc<Parts>,
    pub(super) entrance: Entrance,
    /// The parts of the path that its route has names for.
    pub(super) named: Vec<(&'static str, String)>,
    /// Whether a server has found that the caller may do what it asks.
    pub(super) is_authorised: AtomicBool,
    /// Whether the rest of its work may be long, and so is done aside.
    pub(super) is_long: AtomicBool,
    pub(super) verb: Verb,
    pub(super) options: Options,
    pub(super) path: String,
    parameters: Vec<(String, String)>,
    headers: Vec<(&'static str, String)>,
    body: Mutex<Option<Incoming>>,
    /// Set if the caller asks for a WebSocket, with the key that it gave.
    pub(super) upgrade: Option<(hyper::upgrade::OnUpgrade, String, ConnectionSlot)>,
}

impl Api {
    pub(super) fn new(
        parts: Arc<Parts>,
        entrance: Entrance,
        head: &request::Parts,
        body: Incoming,
    ) -> Result<Self, Refusal> {
        let verb = match head.method {
            Method::GET | Method::HEAD => Verb::Get,
            Method::PUT | Method::POST => Verb::Put,
            Method::DELETE => Verb::Delete,
            _ => return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "Invalid method".into())),
        };
        let path = percent_encoding::percent_decode_str(head.uri.path())
            .decode_utf8()
            .map_err(|_| Refusal::invalid("the path is not UTF-8"))?
            .into();
        let parameters = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect();
        // One pass over the few that a request has is quicker than a search for each.
        let kept = head.headers.iter().filter_map(|(name, value)| {
            Some((
                *READ_HEADERS.iter().find(|known| name.as_str() == **known)?,
                value.to_str().ok()?.to_owned(),
            ))
        });
        let headers = kept.collect();
        let size = hyper::body::Body::size_hint(&body).upper();
        let mut api = Self {
            parts,
            entrance,
            named: Vec::new(),
            is_authorised: AtomicBool::new(false),
            is_long: AtomicBool::new(size.is_none_or(|bytes| bytes > LARGE_BYTES as u64)),
            verb,
            options: Options::default(),
            path,
            parameters,
            headers,
            body: Mutex::new(Some(body)),
            upgrade: None,
        };
        api.upgrade = api.header("sec-websocket-key").and_then(|key| {
            Some((head.extensions.get().cloned()?, key.to_owned(), head.extensions.get().cloned()?))
        });

        let bearer = || api.header("authorization")?.strip_prefix("Bearer ");
        let token = api.header("x-nomad-token").or_else(bearer).filter(|token| !token.is_empty());
        api.options.credential =
            token.map_or(Credential::Anonymous, |token| Credential::Token(Secret::new(token)));
        api.options.vault_token = api.header("x-vault-token").map(Secret::new);
        api.options.region = api.text("region").map(str::to_owned);
        api.options.stale = api.flag("stale")?;
        api.options.wait = api.parse("wait")?;
        api.options.after = Index(api.parse("index")?.unwrap_or(0));
        api.options.request = (verb != Verb::Get).then(|| RequestId::random(&mut rand::rng()));
        let mut via = Via {
            request: [head.method.as_str(), " ", head.uri.path()].concat(),
            address: if let Entrance::Network(address) = entrance { Some(address) } else { None },
            ..Via::default()
        };
        via.relies_on_acl =
            via.address.is_some_and(|from| api.parts.config.relies_on_acl_for(from));
        api.options.via = Some(Arc::new(via));
        Ok(api)
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.parameters.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A parameter, unless it is empty.
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next().filter(|value| !value.is_empty())
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.text(name)
            .map(|text| {
                text.parse().map_err(|cause| {
                    Refusal::invalid(format!("`{name}` cannot be {text:?}: {cause}"))
                })
            })
            .transpose()
    }

    /// A switch, which its name alone turns on.
    pub(super) fn flag(&self, name: &str) -> Result<bool, Refusal> {
        match self.all(name).next().map(str::to_ascii_lowercase).as_deref() {
            None | Some("false" | "f" | "0") => Ok(false),
            Some("" | "true" | "t" | "1") => Ok(true),
            Some(other) => {
                Err(Refusal::invalid(format!("`{name}` cannot be {other:?}: use true or false")))
            }
        }
    }

    pub(super) fn named_namespace(&self) -> Option<&str> {
        self.text("namespace").or(self.header("x-nomad-namespace"))
    }

    /// `None` for all.
    pub(super) fn namespaces(&self) -> Option<Namespace> {
        Some(self.named_namespace().unwrap_or("default"))
            .filter(|name| *name != "*")
            .map(Namespace::from)
    }

    /// The part of the path that the route calls `name`; empty if it has none.
    pub(super) fn part(&self, name: &str) -> &str {
        self.named.iter().find(|(known, _)| *known == name).map_or("", |(_, text)| text)
    }

    /// Parses the path part `name` as an id. A malformed id is a 404.
    pub(super) fn id<T: FromStr>(&self, name: &str) -> Result<T, Refusal> {
        id(name, self.part(name))
    }

    /// The job that the path names.
    pub(super) fn job(&self) -> JobKey {
        JobKey::new(self.namespaces().unwrap_or_default(), self.part("job"))
    }

    pub(super) fn take_body(&self) -> Result<Incoming, Refusal> {
        self.body
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
            .ok_or_else(|| Refusal::invalid("the request has no body"))
    }

    pub(super) async fn body(&self) -> Result<Body, Refusal> {
        Body::read(self.take_body()?, self.parts.config.max_body_bytes).await
    }

    /// Has the rest of the request done aside, and lets others that wait there have a turn first.
    pub(super) async fn step_aside(&self) {
        self.is_long.store(true, Ordering::Relaxed);
        tokio::task::yield_now().await;
    }

    pub(super) fn no_route(&self) -> Refusal {
        let method = self.verb.as_str();
        Refusal(StatusCode::NOT_FOUND, format!("there is no route {method} {}", self.path))
    }
}

/// Parses an id from a path. A malformed id is a 404.
pub(super) fn id<T: FromStr>(what: &str, text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|_| Refusal::not_found(what))
}
