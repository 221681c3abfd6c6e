//! The Docker engine's HTTP API.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::answers::{Created, Failure, Inspected, Version, decode};
use crate::DriverError;

/// The API's version 1.N that requests are written for. Later ones drop fields that they use.
const WRITTEN_FOR: u32 = 44;
/// The timeout for a call that a healthy engine answers promptly.
pub(super) const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub(super) struct Engine {
    client: Client,
    base: String,
    pub(super) endpoint: String,
    /// The N of the version that was agreed on; 0 if none is.
    version: Arc<AtomicU32>,
}

/// Why a call has failed. With no status, the engine did not answer.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Refusal {
    pub(super) status: Option<StatusCode>,
    pub(super) message: String,
}

impl Refusal {
    pub(super) fn is_not_found(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }

    /// Converts to a driver error, which is fatal if the engine rejects the request as invalid.
    pub(super) fn while_trying(self, what: &str) -> DriverError {
        let message = format!("cannot {what}: {self}");
        // A registry's rate limit comes through as the engine's own.
        if matches!(self.status.map(|status| status.as_u16()), Some(code @ 400..500) if ![408, 409, 429].contains(&code))
        {
            DriverError::Fatal(message)
        } else {
            DriverError::Passing(message)
        }
    }

    /// Like `while_trying`, but "not found" is transient: an image or a container may have been
    /// pruned since the previous step, and the retry creates it again.
    pub(super) fn while_starting(self, what: &str) -> DriverError {
        if self.is_not_found() {
            DriverError::Passing(format!("cannot {what}: {self}"))
        } else {
            self.while_trying(what)
        }
    }
}

impl Engine {
    pub(super) fn at(endpoint: String) -> Result<Self, String> {
        let builder = crate::http::client().tls_certs_only([]).no_proxy();
        let (builder, base) = match endpoint.split_once("://") {
            Some(("unix", path)) => (builder.unix_socket(path), "http://docker".to_owned()),
            Some(("tcp" | "http", address)) => (builder, format!("http://{address}")),
            _ => return Err("must begin with unix:// or tcp://".into()),
        };
        Ok(Self {
            client: builder.build().map_err(|error| error.to_string())?,
            base,
            endpoint,
            version: Arc::default(),
        })
    }

    /// What the engine says of itself. It also agrees on a version of the API.
    pub(super) async fn describe(&self) -> Result<Version, Refusal> {
        let request = self.request(Method::GET, "version").timeout(Duration::from_secs(5));
        let response = self.checked(request.send().await).await?;
        let found: Version = self.typed(response).await?;
        let [oldest, newest] = [&found.oldest_api, &found.newest_api]
            .map(|text| text.strip_prefix("1.")?.parse::<u32>().ok());
        let version =
            WRITTEN_FOR.min(newest.unwrap_or(WRITTEN_FOR)).max(oldest.unwrap_or(0)).max(1);
        self.version.store(version, Ordering::Relaxed);
        Ok(found)
    }

    /// [`send`](Self::send) puts the version before its path.
    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/{path}", self.base))
    }

    pub(super) fn lost(&self, error: &dyn std::error::Error) -> Refusal {
        // It may come back as another release.
        self.version.store(0, Ordering::Relaxed);
        Refusal {
            status: None,
            message: format!(
                "no answer from Docker at {}: {}",
                self.endpoint,
                drover_model::root_cause(error)
            ),
        }
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, Refusal> {
        let version = loop {
            match self.version.load(Ordering::Relaxed) {
                0 => drop(self.describe().await?),
                version => break version,
            }
        };
        let mut request = request.build().map_err(|error| self.lost(&error))?;
        let path = format!("/v1.{version}{}", request.url().path());
        request.url_mut().set_path(&path);
        self.checked(self.client.execute(request).await).await
    }

    async fn checked(&self, sent: reqwest::Result<Response>) -> Result<Response, Refusal> {
        let response = sent.map_err(|error| self.lost(&error))?;
        match response.status() {
            status if status.as_u16() < 400 => Ok(response),
            status => {
                let Failure { message } = response.json().await.unwrap_or_default();
                Err(Refusal {
                    status: Some(status),
                    message: message.unwrap_or_else(|| status.to_string()),
                })
            }
        }
    }

    async fn typed<T: DeserializeOwned>(&self, response: Response) -> Result<T, Refusal> {
        let status = Some(response.status());
        let bytes = response.bytes().await.map_err(|error| self.lost(&error))?;
        serde_json::from_slice(&bytes).and_then(decode).map_err(|error| Refusal {
            status,
            message: format!(
                "the answer of Docker at {} is not as expected: {error}",
                self.endpoint
            ),
        })
    }

    /// A call that the engine answers promptly, if it is well.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Refusal> {
        let request = self.request(method, path).timeout(PATIENCE);
        self.typed(self.send(body.into_iter().fold(request, RequestBuilder::json)).await?).await
    }

    /// Makes a call whose answer says nothing, and waits for the end of that.
    pub(super) async fn finish(&self, request: RequestBuilder) -> Result<(), Refusal> {
        self.send(request).await?.bytes().await.map(drop).map_err(|error| self.lost(&error))
    }

    /// Like [`Self::ask`], for a call with no body whose answer says nothing.
    pub(super) async fn call(&self, method: Method, path: &str) -> Result<(), Refusal> {
        self.finish(self.request(method, path).timeout(PATIENCE)).await
    }

    /// The ids of the containers, running or not, that pass `filters`.
    pub(super) async fn containers(&self, filters: &Value) -> Result<Vec<String>, Refusal> {
        let filters = filters.to_string();
        let request = self.request(Method::GET, "containers/json").timeout(PATIENCE);
        let request = request.query(&[("all", "true"), ("filters", &filters)]);
        let found: Vec<Created> = self.typed(self.send(request).await?).await?;
        Ok(found.into_iter().map(|container| container.id).collect())
    }

    pub(super) async fn inspect(&self, container: &str) -> Result<Option<Inspected>, Refusal> {
        match self.ask(Method::GET, &format!("containers/{container}/json"), None).await {
            Err(refusal) if refusal.is_not_found() => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Kills it if need be. One that is gone is no error.
    pub(super) async fn remove(&self, container: &str) -> Result<(), Refusal> {
        let path = format!("containers/{container}");
        let mut removed = self.call(Method::DELETE, &format!("{path}?force=true&v=true")).await;
        // Someone else is removing it, such as the agent before a restart.
        if removed.as_ref().is_err_and(|refusal| refusal.status == Some(StatusCode::CONFLICT)) {
            removed = self.call(Method::POST, &format!("{path}/wait?condition=removed")).await;
        }
        match removed {
            Err(refusal) if !refusal.is_not_found() => Err(refusal),
            _ => Ok(()),
        }
    }
}

/// Splits the engine's stream of both outputs: each frame has its stream's number and its length.
#[derive(Default)]
pub(super) struct Frames(Vec<u8>);

impl Frames {
    /// Gives the frames that `bytes` complete, each with whether it is of standard error.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<(bool, Vec<u8>)> {
        self.0.extend(bytes);
        let mut frames = Vec::new();
        let mut rest = self.0.as_slice();
        while let Some((&[stream, _, _, _, length @ ..], tail)) = rest.split_first_chunk::<8>()
            && let Some((frame, tail)) = tail.split_at_checked(u32::from_be_bytes(length) as usize)
        {
            // A higher number is the engine's own complaint, and no output of the container.
            frames.extend((stream <= 2).then(|| (stream == 2, frame.to_vec())));
            rest = tail;
        }
        self.0 = rest.to_vec();
        frames
    }
}
