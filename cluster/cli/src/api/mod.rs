//! A client of the HTTP API.

mod connection;
mod records;
mod tls;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::{Method, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

pub(crate) use connection::{Target, Unreachable};
pub(crate) use records::*;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

/// An answer that is not a success.
#[derive(Debug)]
pub(crate) struct Refused {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (status {})", self.message.trim(), self.status.as_u16())
    }
}

impl std::error::Error for Refused {}

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) target: Target,
}

#[must_use]
pub(crate) struct Request<'a> {
    api: &'a Api,
    method: Method,
    path: String,
    query: Vec<(String, String)>,
    body: Bytes,
    headers: Vec<(&'static str, String)>,
}

impl Api {
    /// `path` is what follows `/v1/`, not yet escaped.
    pub(crate) fn request(&self, method: Method, path: &str) -> Request<'_> {
        let request = Request {
            api: self,
            method,
            path: format!("/v1/{}", utf8_percent_encode(path, ESCAPED)),
            query: Vec::new(),
            body: Bytes::new(),
            headers: Vec::new(),
        };
        request.maybe("region", self.target.region()).maybe("namespace", self.target.namespace())
    }

    pub(crate) fn get(&self, path: &str) -> Request<'_> {
        self.request(Method::GET, path)
    }

    pub(crate) fn put(&self, path: &str, body: Value) -> Request<'_> {
        self.request(Method::PUT, path).body(body.to_string())
    }

    pub(crate) fn delete(&self, path: &str) -> Request<'_> {
        self.request(Method::DELETE, path)
    }

    /// A task's `stdout` or `stderr`, as plain bytes.
    pub(crate) fn log(&self, alloc: &str, task: &str, stream: &str) -> Request<'_> {
        self.get(&format!("client/fs/logs/{alloc}"))
            .with("task", task)
            .with("type", stream)
            .with("plain", true)
    }

    /// This client, for a job that is known to be in this namespace, or this region.
    pub(crate) fn within(&self, namespace: &str, region: Option<&str>) -> Self {
        let mut target = self.target.clone();
        (target.namespace, target.region) =
            (Some(namespace.to_owned()), region.map(str::to_owned).or(target.region));
        Self { target }
    }

    /// The one record of the list at `path` whose id is `prefix` or begins with it.
    pub(crate) async fn find(&self, what: &str, path: &str, prefix: &str) -> Result<Listed> {
        let mut request = self.get(path).with("prefix", prefix).with("per_page", 21);
        if what != "job" && self.target.namespace().is_none() {
            request = request.with("namespace", "*");
        }
        let mut found: Vec<Listed> = request.read().await?;
        if found.iter().any(|one| one.id == prefix) {
            found.retain(|one| one.id == prefix);
        }
        if found.len() > 1 {
            let lines: Vec<String> =
                found.iter().map(|one| format!("  {} {}", one.id, one.namespace)).collect();
            bail!("the prefix {prefix:?} matches more than one {what}:\n{}", lines.join("\n"));
        }
        found.pop().ok_or_else(|| anyhow!("no {what} with prefix or ID {prefix:?} found"))
    }

    /// The job with this id or prefix: a client of its namespace, and its path.
    pub(crate) async fn job(&self, prefix: &str) -> Result<(Self, String)> {
        let job = self.find("job", "jobs", prefix).await?;
        Ok((self.within(&job.namespace, None), format!("job/{}", job.id)))
    }
}

impl Request<'_> {
    pub(crate) fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.query.retain(|(held, _)| held != name);
        self.query.push((name.to_owned(), value.to_string()));
        self
    }

    pub(crate) fn maybe(self, name: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |request, value| request.with(name, value))
    }

    /// Adds a written query, whose names may repeat.
    pub(crate) fn and_query(mut self, written: &str) -> Self {
        let given: Vec<(String, String)> =
            form_urlencoded::parse(written.as_bytes()).into_owned().collect();
        self.query.retain(|(held, _)| given.iter().all(|(name, _)| name != held));
        self.query.extend(given);
        self
    }

    pub(crate) fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub(crate) async fn send(self) -> Result<Response<Incoming>> {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        let response = self
            .api
            .target
            .send(self.method, &format!("{}?{query}", self.path), self.body, &self.headers)
            .await?;
        match response.status() {
            status if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS => {
                Ok(response)
            }
            status => Err(Refused {
                status,
                message: String::from_utf8_lossy(&response.collect().await?.to_bytes()).into(),
            }
            .into()),
        }
    }

    pub(crate) async fn websocket(
        mut self,
    ) -> Result<WebSocketStream<TokioIo<hyper::upgrade::Upgraded>>> {
        self.headers = vec![
            ("connection", "Upgrade".into()),
            ("upgrade", "websocket".into()),
            ("sec-websocket-version", "13".into()),
            ("sec-websocket-key", generate_key()),
        ];
        Ok(WebSocketStream::from_raw_socket(
            TokioIo::new(hyper::upgrade::on(self.send().await?).await?),
            Role::Client,
            None,
        )
        .await)
    }

    pub(crate) async fn bytes(self) -> Result<Bytes> {
        Ok(self.send().await?.collect().await?.to_bytes())
    }

    pub(crate) async fn json(self) -> Result<Value> {
        parse(&self.bytes().await?)
    }

    pub(crate) async fn read<T: DeserializeOwned>(self) -> Result<T> {
        decode(self.json().await?)
    }

    /// Waits for a change after `index`, and moves that on. Dropped midway, it has missed nothing.
    pub(crate) async fn watch<T: DeserializeOwned>(self, index: &mut u64) -> Result<T> {
        let response = self.with("index", *index).send().await?;
        let reached = response
            .headers()
            .get("x-nomad-index")
            .and_then(|index| index.to_str().ok()?.parse().ok())
            .unwrap_or(1);
        let answer = decode(json_of(response).await?)?;
        *index = reached;
        Ok(answer)
    }

    /// Copies the answer to standard output as it comes.
    pub(crate) async fn print(self) -> Result<()> {
        let mut body = self.send().await?.into_body();
        while let Some(frame) = body.frame().await {
            crate::show::bytes(
                &frame.context("the answer was cut off")?.into_data().unwrap_or_default(),
            );
        }
        Ok(())
    }
}

pub(crate) async fn json_of(response: Response<Incoming>) -> Result<Value> {
    parse(&response.collect().await?.to_bytes())
}

fn parse(bytes: &[u8]) -> Result<Value> {
    if bytes.is_empty() {
        Ok(Value::Null)
    } else {
        serde_json::from_slice(bytes).context("the answer is not JSON")
    }
}

/// The API writes null for whatever is empty, so a null field counts as one left out.
pub(crate) fn decode<T: DeserializeOwned>(mut json: Value) -> Result<T> {
    fn prune(value: &mut Value) {
        match value {
            Value::Object(fields) => fields.retain(|_, field| {
                prune(field);
                !field.is_null()
            }),
            Value::Array(items) => items.iter_mut().for_each(prune),
            _ => {}
        }
    }
    prune(&mut json);
    serde_json::from_value(json).context("the answer is not as expected")
}
