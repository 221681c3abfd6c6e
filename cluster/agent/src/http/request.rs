//! What every request may say, read once.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

use drover_model::{Index, JobKey, Namespace, RequestId, Secret};
use drover_rpc::{Answer, Call, Credential, ErrorKind, Items, Options, Peer, Route};
use http::{Method, StatusCode, request};
use hyper::body::Incoming;

use super::body::Body;
use super::reply::Refusal;
use crate::agent::Parts;

/// Nomad takes POST for PUT.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Get,
    Put,
    Delete,
}

pub(super) struct Api {
    pub(super) parts: Arc<Parts>,
    pub(super) verb: Verb,
    pub(super) options: Options,
    pub(super) path: String,
    parameters: Vec<(String, String)>,
    headers: HashMap<&'static str, String>,
    body: Mutex<Option<Incoming>>,
}

impl Api {
    pub(super) fn new(
        parts: Arc<Parts>,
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
        let header =
            |name: &'static str| Some((name, head.headers.get(name)?.to_str().ok()?.to_owned()));
        let headers = ["x-nomad-token", "authorization", "x-nomad-namespace"]
            .into_iter()
            .filter_map(header)
            .collect();
        let mut api = Self {
            parts,
            verb,
            options: Options::default(),
            path,
            parameters,
            headers,
            body: Mutex::new(Some(body)),
        };

        let bearer = || api.headers.get("authorization")?.strip_prefix("Bearer ");
        let token = api
            .headers
            .get("x-nomad-token")
            .map(String::as_str)
            .or_else(bearer)
            .filter(|token| !token.is_empty());
        api.options.credential =
            token.map_or(Credential::Anonymous, |token| Credential::Token(Secret::new(token)));
        api.options.region = api.text("region").map(str::to_owned);
        (api.options.stale, api.options.wait) = (api.flag("stale")?, api.parse("wait")?);
        api.options.after = Index(api.parse("index")?.unwrap_or(0));
        api.options.request = (verb != Verb::Get).then(|| RequestId::random(&mut rand::rng()));
        Ok(api)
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
        self.text("namespace").or(self.headers.get("x-nomad-namespace").map(String::as_str))
    }

    /// `None` for all.
    pub(super) fn namespaces(&self) -> Option<Namespace> {
        Some(self.named_namespace().unwrap_or("default"))
            .filter(|name| *name != "*")
            .map(Namespace::from)
    }

    pub(super) fn job(&self, id: &str) -> JobKey {
        JobKey::new(self.namespaces().unwrap_or_default(), id)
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

    pub(super) fn no_route(&self) -> Refusal {
        let method = ["GET", "PUT", "DELETE"][self.verb as usize];
        Refusal(StatusCode::NOT_FOUND, format!("there is no route {method} {}", self.path))
    }

    /// A node answers for its own allocations, also while no server can be reached.
    fn peer(&self, route: Route) -> Peer {
        match (&self.parts.client, route) {
            (Some(client), Route::Alloc(alloc)) if client.has(alloc) => client.peer(),
            (Some(client), Route::Node(node)) if client.id() == node => client.peer(),
            _ => self.parts.servers.clone(),
        }
    }

    pub(super) async fn ask<C: Call>(&self, call: C) -> Result<Answer<C::Reply>, Refusal> {
        self.ask_with(call, self.options.clone()).await
    }

    pub(super) async fn ask_with<C: Call>(
        &self,
        call: C,
        options: Options,
    ) -> Result<Answer<C::Reply>, Refusal> {
        let peer = self.peer(call.route());
        // A client's server may just have died. The request id keeps a write from counting twice.
        let spare = (self.parts.server.is_none()
            && matches!(call.route(), Route::Read | Route::Write))
        .then(|| (call.clone(), options.clone()));
        match (peer.ask(call, options).await, spare) {
            (Err(error), Some((call, options))) if error.kind() == ErrorKind::Unreachable => {
                Ok(peer.ask(call, options).await?)
            }
            (answer, _) => Ok(answer?),
        }
    }

    pub(super) async fn call<C: Call>(&self, call: C) -> Result<C::Reply, Refusal> {
        Ok(self.ask(call).await?.reply)
    }

    /// A read beside the one that the request is for, which does not wait.
    pub(super) async fn look_up<C: Call>(&self, call: C) -> Result<C::Reply, Refusal> {
        let mut options = self.options.clone();
        options.after = Index(0);
        Ok(self.ask_with(call, options).await?.reply)
    }

    pub(super) async fn stream<C: Call>(&self, call: C) -> Result<Items<C::Reply>, Refusal> {
        Ok(self.peer(call.route()).stream(call, self.options.clone()).await?)
    }
}

/// An id in a path. What cannot be one names nothing.
pub(super) fn id<T: FromStr>(what: &str, text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|_| Refusal::not_found(what))
}
