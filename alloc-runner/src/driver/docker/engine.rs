//! The Docker engine's HTTP API.

use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;

use crate::DriverError;

#[derive(Clone, Debug)]
pub(super) struct Engine {
    client: Client,
    base: String,
    endpoint: String,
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

    /// What the engine has found wrong with a request it would find wrong again.
    pub(super) fn while_trying(self, what: &str) -> DriverError {
        let message = format!("cannot {what}: {self}");
        if self
            .status
            .is_some_and(|status| status.is_client_error() && status != StatusCode::CONFLICT)
        {
            DriverError::Fatal(message)
        } else {
            DriverError::Passing(message)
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
        Ok(Self { client: builder.build().map_err(|error| error.to_string())?, base, endpoint })
    }

    /// Paths name no version, so each engine answers in its own. Only fields that all have are used.
    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/{path}", self.base))
    }

    pub(super) fn lost(&self, error: &dyn std::error::Error) -> Refusal {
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
        let response = request.send().await.map_err(|error| self.lost(&error))?;
        match response.status() {
            status if status.as_u16() < 400 => Ok(response),
            status => {
                let answer: Value = response.json().await.unwrap_or_default();
                Err(Refusal {
                    status: Some(status),
                    message: answer["message"]
                        .as_str()
                        .map_or_else(|| status.to_string(), str::to_owned),
                })
            }
        }
    }

    /// The answer, or null if it has none.
    pub(super) async fn json(&self, request: RequestBuilder) -> Result<Value, Refusal> {
        let bytes = self.send(request).await?.bytes().await.map_err(|error| self.lost(&error))?;
        Ok(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    /// A call that the engine answers promptly, if it is well.
    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, Refusal> {
        let request = self.request(method, path).timeout(std::time::Duration::from_secs(300));
        self.json(body.into_iter().fold(request, RequestBuilder::json)).await
    }

    pub(super) async fn inspect(&self, container: &str) -> Result<Option<Value>, Refusal> {
        match self.call(Method::GET, &format!("containers/{container}/json"), None).await {
            Err(refusal) if refusal.is_not_found() => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Kills it if need be. One that is gone is no error.
    pub(super) async fn remove(&self, container: &str) -> Result<(), Refusal> {
        match self
            .call(Method::DELETE, &format!("containers/{container}?force=true&v=true"), None)
            .await
        {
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
        let (mut frames, mut rest) = (Vec::new(), self.0.as_slice());
        while let Some((&[stream, _, _, _, length @ ..], tail)) = rest.split_first_chunk::<8>()
            && let Some((frame, tail)) = tail.split_at_checked(u32::from_be_bytes(length) as usize)
        {
            frames.push((stream == 2, frame.to_vec()));
            rest = tail;
        }
        self.0 = rest.to_vec();
        frames
    }
}
