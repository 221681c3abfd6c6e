//! One request, and the ways to read its answer.

use std::fmt;

use bytes::Bytes;
use drover_model::Index;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Client, Error};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

/// A call to any route, which is yet to be sent.
#[must_use]
pub struct Request<'a> {
    client: &'a Client,
    method: Method,
    path: String,
    query: Vec<(String, String)>,
    body: Bytes,
    headers: Vec<(&'static str, String)>,
}

/// A successful answer, whose body is yet to be read.
pub struct Response<'a> {
    client: &'a Client,
    inner: reqwest::Response,
}

/// It leaves out the query, the headers and the body, which may hold secrets.
impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, path, .. } = self;
        f.debug_struct("Request")
            .field("method", method)
            .field("path", path)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Response<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("status", &self.inner.status()).finish_non_exhaustive()
    }
}

fn escaped(path: &str) -> String {
    let escaped = utf8_percent_encode(path, ESCAPED).to_string();
    // A URL would drop such a part, and so name another record. The agent reads `%2F` as a slash.
    let has_dots = path.split('/').any(|part| matches!(part, "." | ".."));
    if has_dots { escaped.replace('/', "%2F") } else { escaped }
}

impl Client {
    /// A request. `path` is what follows `/v1/`, not yet escaped.
    pub fn request(&self, method: Method, path: &str) -> Request<'_> {
        let request = Request {
            client: self,
            method,
            path: format!("/v1/{}", escaped(path)),
            query: Vec::new(),
            body: Bytes::new(),
            headers: Vec::new(),
        };
        request.maybe("region", self.region.as_ref()).maybe("namespace", self.namespace.as_ref())
    }

    /// Like [`Client::request`], but takes an escaped `/v1/` path with its query, as in a URL.
    pub fn route(&self, method: Method, route: &str) -> Result<Request<'_>, Error> {
        let (path, query) = route.split_once('?').unwrap_or((route, ""));
        let Some(within) = path.trim_start_matches('/').strip_prefix("v1/") else {
            return Err(Error::Settings(format!(
                "a route begins with /v1/, and {path:?} does not"
            )));
        };
        let mut request = self.request(method, &percent_decode_str(within).decode_utf8_lossy());
        let given: Vec<_> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        request.query.retain(|(held, _)| given.iter().all(|(name, _)| name != held));
        request.query.extend(given);
        Ok(request)
    }

    /// A `GET` of `path`.
    pub fn get(&self, path: &str) -> Request<'_> {
        self.request(Method::GET, path)
    }

    /// A `PUT` of `body` to `path`.
    pub fn put(&self, path: &str, body: Value) -> Request<'_> {
        self.request(Method::PUT, path).body(body.to_string())
    }

    /// A `DELETE` of `path`.
    pub fn delete(&self, path: &str) -> Request<'_> {
        self.request(Method::DELETE, path)
    }
}

impl Response<'_> {
    /// The value of one of its headers.
    pub fn header(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.inner.headers().get(name)?.as_bytes()).ok()
    }

    /// The next piece of its body, or `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let piece = self.client.while_alive(self.inner.chunk()).await?;
        piece.map_err(|error| self.client.failure(error))
    }

    /// Its whole body.
    pub async fn bytes(self) -> Result<Bytes, Error> {
        let body = self.client.while_alive(self.inner.bytes()).await?;
        body.map_err(|error| self.client.failure(error))
    }

    /// Its body as JSON. An empty one is `null`.
    pub async fn json(self) -> Result<Value, Error> {
        match &self.bytes().await?[..] {
            [] => Ok(Value::Null),
            bytes => serde_json::from_slice(bytes).map_err(Error::unexpected),
        }
    }

    /// Its connection, once the agent has switched protocols.
    pub async fn upgrade(self) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>, Error> {
        self.inner.upgrade().await.map_err(|error| self.client.failure(error))
    }
}

impl<'a> Request<'a> {
    /// The client that makes it.
    pub fn client(&self) -> &'a Client {
        self.client
    }

    /// Adds a header.
    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// Sets a parameter of the query.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.query.retain(|(held, _)| held != name);
        self.query.push((name.to_owned(), value.to_string()));
        self
    }

    /// Sets a parameter of the query, if there is a value for it.
    pub fn maybe(self, name: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |request, value| request.with(name, value))
    }

    /// Sets its body.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sends it. An answer that is not a success is an error.
    pub async fn send(self) -> Result<Response<'a>, Error> {
        let Self { client, method, path, query, body, headers } = self;
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let route = format!("{path}?{query}");
        let inner = client.while_alive(client.send(method, &route, body, &headers)).await??;
        let status = inner.status();
        let response = Response { client, inner };
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let message = response.bytes().await?;
        // That answer is the variable as it is, with its values, which must not get into a log.
        if status == StatusCode::CONFLICT
            && path.starts_with("/v1/var/")
            && let Ok(current) = serde_json::from_slice::<Value>(&message)
        {
            let modify_index = Index(current["ModifyIndex"].as_u64().unwrap_or(0));
            return Err(Error::Conflict { modify_index });
        }
        let message = String::from_utf8_lossy(&message).into();
        Err(Error::Refused { status: status.as_u16(), message })
    }

    /// Sends it, and gives the answer's whole body.
    pub async fn bytes(self) -> Result<Bytes, Error> {
        self.send().await?.bytes().await
    }

    /// Sends it, and gives the answer as JSON.
    pub async fn json(self) -> Result<Value, Error> {
        self.send().await?.json().await
    }

    /// Sends it, and gives the answer as a `T`.
    pub async fn read<T: DeserializeOwned>(self) -> Result<T, Error> {
        decode(self.json().await?)
    }

    /// A blocking query: waits for a change after `index`, then updates `index`. Cancel-safe.
    pub async fn watch<T: DeserializeOwned>(self, index: &mut u64) -> Result<T, Error> {
        let response = self.with("index", *index).send().await?;
        let reached = response.header("x-nomad-index").and_then(|it| it.parse().ok()).unwrap_or(1);
        let answer = decode(response.json().await?)?;
        *index = reached;
        Ok(answer)
    }
}

/// Decodes an answer as a `T`. Nulls count as absent, since the API writes null for empty values.
pub fn decode<T: DeserializeOwned>(mut json: Value) -> Result<T, Error> {
    drover_model::drop_nulls(&mut json);
    serde_json::from_value(json).map_err(Error::unexpected)
}
