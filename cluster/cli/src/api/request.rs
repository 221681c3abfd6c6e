//! One request, and the ways to read its answer.

use bytes::Bytes;
use drover_model::Index;
use http::{Method, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Client, Error};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

#[must_use]
pub(crate) struct Request<'a> {
    pub(crate) client: &'a Client,
    method: Method,
    path: String,
    query: Vec<(String, String)>,
    body: Bytes,
    pub(crate) headers: Vec<(&'static str, String)>,
}

impl Client {
    /// `path` is what follows `/v1/`, not yet escaped.
    pub(crate) fn request(&self, method: Method, path: &str) -> Request<'_> {
        let request = Request {
            client: self,
            method,
            path: format!("/v1/{}", utf8_percent_encode(path, ESCAPED)),
            query: Vec::new(),
            body: Bytes::new(),
            headers: Vec::new(),
        };
        request.maybe("region", self.region.as_ref()).maybe("namespace", self.namespace.as_ref())
    }

    /// The same for a route as it is written in a URL, with a query whose names may repeat.
    pub(crate) fn route(&self, method: Method, route: &str) -> Result<Request<'_>, Error> {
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

    pub(crate) fn get(&self, path: &str) -> Request<'_> {
        self.request(Method::GET, path)
    }

    pub(crate) fn put(&self, path: &str, body: Value) -> Request<'_> {
        self.request(Method::PUT, path).body(body.to_string())
    }

    pub(crate) fn delete(&self, path: &str) -> Request<'_> {
        self.request(Method::DELETE, path)
    }

    async fn bytes_of(&self, response: Response<Incoming>) -> Result<Bytes, Error> {
        let body = self.while_alive(response.collect()).await?;
        Ok(body.map_err(|cause| self.no_answer(cause))?.to_bytes())
    }

    pub(crate) async fn json_of(&self, response: Response<Incoming>) -> Result<Value, Error> {
        match &self.bytes_of(response).await?[..] {
            [] => Ok(Value::Null),
            bytes => serde_json::from_slice(bytes).map_err(Error::unexpected),
        }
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

    pub(crate) fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub(crate) async fn send(self) -> Result<Response<Incoming>, Error> {
        let Self { client, method, path, query, body, headers } = self;
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let route = format!("{path}?{query}");
        let response = client.while_alive(client.send(method, &route, body, &headers)).await??;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let message = client.bytes_of(response).await?;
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

    pub(crate) async fn bytes(self) -> Result<Bytes, Error> {
        self.client.bytes_of(self.send().await?).await
    }

    pub(crate) async fn json(self) -> Result<Value, Error> {
        self.client.json_of(self.send().await?).await
    }

    pub(crate) async fn read<T: DeserializeOwned>(self) -> Result<T, Error> {
        decode(self.json().await?)
    }

    /// Waits for a change after `index`, and moves that on. Dropped midway, it has missed nothing.
    pub(crate) async fn watch<T: DeserializeOwned>(self, index: &mut u64) -> Result<T, Error> {
        let client = self.client;
        let response = self.with("index", *index).send().await?;
        let reached = response
            .headers()
            .get("x-nomad-index")
            .and_then(|index| index.to_str().ok()?.parse().ok())
            .unwrap_or(1);
        let answer = decode(client.json_of(response).await?)?;
        *index = reached;
        Ok(answer)
    }
}

/// The API writes null for whatever is empty, so a null field counts as one left out.
pub(crate) fn decode<T: DeserializeOwned>(mut json: Value) -> Result<T, Error> {
    drover_model::drop_nulls(&mut json);
    serde_json::from_value(json).map_err(Error::unexpected)
}
