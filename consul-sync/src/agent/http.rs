//! A real agent, over its HTTP API.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use drover_model::Secret;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::{AgentInfo, ConsulAgent, ConsulError};
use crate::{Checks, Op, Services};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_IDLE_CONNECTIONS: usize = 2;

type Connection = SendRequest<Full<Bytes>>;
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A client of one Consul agent. Its clones share their connections.
#[derive(Clone, Debug)]
pub struct HttpConsul {
    address: String,
    token: Option<Secret>,
    timeout: Duration,
    idle: Arc<Mutex<Vec<Connection>>>,
}

/// Text that is not the address of an agent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "cannot use {0:?} as Consul's address: write HOST:PORT or unix:///PATH; TLS is not supported"
)]
pub struct InvalidAddress(String);

impl HttpConsul {
    /// Takes `HOST:PORT`, `http://HOST:PORT` or `unix:///PATH`. It connects at the first call.
    pub fn new(address: &str) -> Result<Self, InvalidAddress> {
        let bare = address.strip_prefix("http://").unwrap_or(address).trim_end_matches('/');
        let is_tcp = bare.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && !host.contains(['/', ' ']) && port.parse::<u16>().is_ok()
        });
        if !is_tcp && !bare.starts_with("unix:///") {
            return Err(InvalidAddress(address.to_owned()));
        }
        let timeout = Duration::from_secs(5);
        Ok(Self { address: bare.to_owned(), token: None, timeout, idle: Arc::default() })
    }

    /// Sends this ACL token with each call.
    #[must_use]
    pub fn token(self, token: Secret) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Sets how long a call may take. The default is 5 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, ConsulError> {
        let answer = self.call(&format!("read /v1/agent/{route}"), Method::GET, route, "").await?;
        serde_json::from_slice(&answer)
            .map_err(|error| self.unreachable(format!("the answer is not Consul's: {error}")))
    }

    async fn call(
        &self,
        purpose: &str,
        method: Method,
        route: &str,
        body: impl Into<Bytes>,
    ) -> Result<Bytes, ConsulError> {
        let exchange =
            tokio::time::timeout(self.timeout, self.exchange(method, route, body.into()));
        match exchange.await {
            Ok(Ok((status, answer))) if status.is_success() => Ok(answer),
            Ok(Ok((status, answer))) => Err(ConsulError::Refused {
                request: purpose.to_owned(),
                status: status.as_u16(),
                answer: String::from_utf8_lossy(&answer).trim().chars().take(500).collect(),
            }),
            Ok(Err(error)) => Err(self.unreachable(error.to_string())),
            Err(_) => Err(self.unreachable(format!("no answer in {:?}", self.timeout))),
        }
    }

    async fn exchange(
        &self,
        method: Method,
        route: &str,
        body: Bytes,
    ) -> Result<(StatusCode, Bytes), Failure> {
        let host = if self.socket().is_some() { "localhost" } else { &self.address };
        let mut request = Request::builder().method(method).uri(format!("/v1/agent/{route}"));
        if let Some(token) = &self.token {
            request = request.header("X-Consul-Token", token.expose());
        }
        let request = request.header("Host", host).body(Full::new(body))?;
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        // The agent may have closed an idle connection. Every call can be repeated safely.
        if let Some(connection) = idle
            && let Ok(answer) = self.send(connection, request.clone()).await
        {
            return Ok(answer);
        }
        let connection = match self.socket() {
            Some(path) => handshake(UnixStream::connect(path).await?).await?,
            None => handshake(TcpStream::connect(&self.address).await?).await?,
        };
        self.send(connection, request).await
    }

    async fn send(
        &self,
        mut connection: Connection,
        request: Request<Full<Bytes>>,
    ) -> Result<(StatusCode, Bytes), Failure> {
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes();
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
        Ok((head.status, body))
    }

    fn socket(&self) -> Option<&str> {
        self.address.strip_prefix("unix://")
    }

    fn unreachable(&self, cause: String) -> ConsulError {
        ConsulError::Unreachable { address: self.address.clone(), cause }
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> hyper::Result<Connection> {
    let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(connection)
}

#[async_trait]
impl ConsulAgent for HttpConsul {
    async fn describe(&self) -> Result<AgentInfo, ConsulError> {
        let own: Value = self.get("self").await?;
        let (config, debug) = (&own["Config"], &own["DebugConfig"]);
        let text = |key: &str| config[key].as_str().unwrap_or_default().to_owned();
        let grpc_port = debug["GRPCPort"].as_u64().and_then(|port| port.try_into().ok());
        Ok(AgentInfo {
            version: text("Version"),
            revision: text("Revision"),
            datacenter: text("Datacenter"),
            node_name: text("NodeName"),
            server: config["Server"] == true,
            connect: debug["ConnectEnabled"] == true,
            grpc_port: grpc_port.filter(|&port| port > 0),
        })
    }

    async fn services(&self) -> Result<Services, ConsulError> {
        self.get("services").await
    }

    async fn checks(&self) -> Result<Checks, ConsulError> {
        self.get("checks").await
    }

    async fn apply(&self, op: &Op) -> Result<(), ConsulError> {
        let removal = |kind, id| format!("{kind}/deregister/{}", utf8_percent_encode(id, ESCAPED));
        let (route, body) = match op {
            Op::Register { service, checks } => {
                let checks = checks.iter().map(|check| with(json!(check), "CheckID", check.id()));
                let checks: Vec<_> = checks.collect();
                ("service/register".into(), Some(with(json!(service), "Checks", checks)))
            }
            Op::RegisterCheck { service_id, check } => {
                let body = with(json!(check), "ServiceID", service_id.as_str());
                ("check/register".into(), Some(with(body, "ID", check.id())))
            }
            Op::Deregister { service_id } => (removal("service", service_id), None),
            Op::DeregisterCheck { check_id, .. } => (removal("check", check_id), None),
        };
        let text = body.as_ref().map(Value::to_string).unwrap_or_default();
        match self.call(&op.to_string(), Method::PUT, &route, text).await {
            Err(ConsulError::Refused { status: 404, .. }) if body.is_none() => Ok(()),
            answer => answer.map(drop),
        }
    }
}

fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}
