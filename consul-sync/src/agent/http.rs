//! A real agent, over its HTTP API.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use drover_model::{ClientTls, Secret, root_cause};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ConsulError;
use crate::transport;

pub(super) const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
const IN_PATH: &AsciiSet = &ESCAPED.remove(b'/').remove(b'.');
const MAX_ANSWER_BYTES: usize = 256 << 20;
const USUAL_WAIT: Duration = Duration::from_secs(270);

/// A client of one Consul agent. Its clones share their connections.
#[derive(Clone, Debug)]
pub struct HttpConsul {
    address: String,
    tls: Option<ClientTls>,
    token: Option<Secret>,
    timeout: Duration,
    client: Arc<OnceLock<Client>>,
    pub(super) namespaces: Arc<super::namespaces::Namespaces>,
}

struct Answer {
    status: u16,
    index: Option<u64>,
    /// How long ago the answering server last heard from its leader.
    last_contact: Duration,
    body: Vec<u8>,
}

/// Text that is not the address of an agent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {0:?} as Consul's address: write HOST:PORT, https://HOST:PORT or unix:///PATH")]
pub struct InvalidAddress(String);

impl HttpConsul {
    /// Takes `HOST:PORT`, `http://HOST:PORT`, `https://HOST:PORT` or `unix:///PATH`. It connects at the first call.
    pub fn new(address: &str) -> Result<Self, InvalidAddress> {
        let secure = address.strip_prefix("https://");
        let bare =
            secure.or(address.strip_prefix("http://")).unwrap_or(address).trim_end_matches('/');
        let is_tcp = bare.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && !host.contains(['/', ' ']) && port.parse::<u16>().is_ok()
        });
        if !is_tcp && !bare.starts_with("unix:///") {
            return Err(InvalidAddress(address.to_owned()));
        }
        Ok(Self {
            address: bare.to_owned(),
            tls: secure.map(|_| ClientTls::default()),
            token: None,
            timeout: Duration::from_secs(5),
            client: Arc::default(),
            namespaces: Arc::default(),
        })
    }

    /// Sends this ACL token with each call.
    #[must_use]
    pub fn token(self, token: Secret) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Sends no ACL token, so that Consul applies its anonymous or default token.
    #[must_use]
    pub fn without_token(self) -> Self {
        Self { token: None, ..self }
    }

    /// Speaks HTTPS, with these certificates.
    #[must_use]
    pub fn tls(self, tls: ClientTls) -> Self {
        Self { tls: Some(tls), client: Arc::default(), ..self }
    }

    /// Sets how long a call may take. The default is 5 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// `HOST:PORT` or `unix:///PATH`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The TLS settings, if the client uses HTTPS.
    pub fn tls_settings(&self) -> Option<&ClientTls> {
        self.tls.as_ref()
    }

    /// Reads `/v1/<path>`. Returns the body (`None` if not found) and its index (0 if the route has
    /// none). With `after` above 0 this is a blocking query: Consul waits up to five minutes for
    /// the index to change.
    pub async fn read(
        &self,
        path: &str,
        parameters: &[(&str, &str)],
        after: u64,
    ) -> Result<(Option<Value>, u64), ConsulError> {
        self.read_stale(path, parameters, after, USUAL_WAIT, Duration::ZERO).await
    }

    /// Like [`Self::read`], but blocks for up to `wait`, and any server that has heard from its
    /// leader within `max_stale` may answer. If `max_stale` is 0, only the leader answers.
    pub async fn read_stale(
        &self,
        path: &str,
        parameters: &[(&str, &str)],
        after: u64,
        wait: Duration,
        max_stale: Duration,
    ) -> Result<(Option<Value>, u64), ConsulError> {
        let route = utf8_percent_encode(path, IN_PATH).to_string();
        let mut answer = None;
        if after > 0 || !max_stale.is_zero() {
            let index = after.to_string();
            let seconds = format!("{}s", wait.as_secs_f64());
            let mut all = parameters.to_vec();
            let mut time = self.timeout;
            all.extend((!max_stale.is_zero()).then_some(("stale", "true")));
            if after > 0 {
                all.extend([("index", index.as_str()), ("wait", &seconds)]);
                // Consul adds up to a sixteenth.
                time = time.saturating_add(wait.saturating_add(wait / 8));
            }
            // An index that has gone backwards, as after a restore, cannot be trusted.
            answer = Some(self.exchange(Method::GET, &route, &all, None, time).await?)
                .filter(|answer| answer.index.is_none_or(|index| index >= after))
                .filter(|answer| max_stale.is_zero() || answer.last_contact <= max_stale);
        }
        let Answer { status, index, body, .. } = match answer {
            Some(answer) => answer,
            None => self.exchange(Method::GET, &route, parameters, None, self.timeout).await?,
        };
        match (status, index) {
            // A 404 without an index means that the route is missing, or comes from a proxy.
            (404, Some(index)) => Ok((None, index)),
            _ => {
                let body = accepted(&format!("read /v1/{path}"), status, body)?;
                Ok((Some(self.decode(&body)?), index.unwrap_or(0)))
            }
        }
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        route: &str,
        namespace: &str,
    ) -> Result<T, ConsulError> {
        self.decode(
            &self
                .call(&format!("read /v1/{route}"), Method::GET, route, &[("ns", namespace)], None)
                .await?,
        )
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, answer: &[u8]) -> Result<T, ConsulError> {
        serde_json::from_slice(answer)
            .map_err(|error| self.unreachable(format!("the answer is not Consul's: {error}")))
    }

    pub(super) async fn call(
        &self,
        purpose: &str,
        method: Method,
        route: &str,
        parameters: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Vec<u8>, ConsulError> {
        let answer = self.exchange(method, route, parameters, body, self.timeout).await?;
        accepted(purpose, answer.status, answer.body)
    }

    fn client(&self) -> Result<&Client, String> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let builder = transport::client(self.tls.as_ref())?;
        let builder =
            self.socket().into_iter().fold(builder, |builder, path| builder.unix_socket(path));
        let client = builder
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(2)
            .build()
            .map_err(|error| root_cause(&error))?;
        Ok(self.client.get_or_init(|| client))
    }

    async fn exchange(
        &self,
        method: Method,
        route: &str,
        parameters: &[(&str, &str)],
        body: Option<&Value>,
        time: Duration,
    ) -> Result<Answer, ConsulError> {
        let exchange = async {
            let scheme = if self.tls.is_some() { "https" } else { "http" };
            let host = self.socket().map_or(self.address.as_str(), |_| "localhost");
            let parameters: Vec<_> =
                parameters.iter().filter(|(_, value)| !value.is_empty()).collect();
            let mut request = self
                .client()?
                .request(method, format!("{scheme}://{host}/v1/{route}"))
                .query(&parameters);
            request = self
                .token
                .iter()
                .fold(request, |request, token| request.header("X-Consul-Token", token.expose()));
            let response = body
                .into_iter()
                .fold(request, |request, body| request.json(body))
                .send()
                .await
                .map_err(|error| root_cause(&error))?;
            let number = |name| response.headers().get(name)?.to_str().ok()?.parse::<u64>().ok();
            Ok(Answer {
                status: response.status().as_u16(),
                // A query with an index of 0 would not block.
                index: number("X-Consul-Index").map(|index| index.max(1)),
                last_contact: Duration::from_millis(number("X-Consul-LastContact").unwrap_or(0)),
                body: transport::body(response, MAX_ANSWER_BYTES).await?,
            })
        };
        tokio::time::timeout(time, exchange)
            .await
            .unwrap_or_else(|_| Err(format!("no answer in {time:?}")))
            .map_err(|cause| self.unreachable(cause))
    }

    fn socket(&self) -> Option<&str> {
        self.address.strip_prefix("unix://")
    }

    fn unreachable(&self, cause: String) -> ConsulError {
        ConsulError::unreachable(&self.address, cause)
    }
}

fn accepted(purpose: &str, status: u16, answer: Vec<u8>) -> Result<Vec<u8>, ConsulError> {
    match status {
        200..300 => Ok(answer),
        _ => Err(ConsulError::Refused {
            request: purpose.to_owned(),
            status,
            answer: String::from_utf8_lossy(&answer).trim().chars().take(500).collect(),
        }),
    }
}
