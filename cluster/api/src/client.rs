//! The client's settings, and the calls that read a record by its id.

use std::sync::{Arc, OnceLock};

use drover_model::{AllocId, ClientTls, DeploymentId, EvalId, EvalStatus, NodeId, Secret};
use serde_json::Value;

use super::connection::Transport;
use super::{Allocation, Deployment, Error, Evaluation, Node, Request};

/// An HTTP client of one agent, which forwards to the servers what it cannot answer itself.
///
/// Creating a client does no I/O, so a wrong address or certificate shows at the first call. Each
/// call opens its own connection and needs a tokio runtime with timers. Calls are not retried, and
/// time out (within 30 s) only if the agent answers nothing at all: for a deadline, use
/// `tokio::time::timeout`.
///
/// Unknown fields are ignored, and an unknown status or job type, as a later server may send, is a
/// [`Word::Unknown`](crate::Word::Unknown). [`Client::call`] reads any answer as plain JSON.
#[derive(Clone, Debug)]
#[must_use]
pub struct Client {
    pub(super) address: String,
    pub(super) region: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) token: Option<Secret>,
    pub(super) vault_token: Option<Secret>,
    pub(super) tls: ClientTls,
    pub(super) tls_server_name: Option<String>,
    /// The transport for the address and `tls`, built on first use.
    pub(super) transport: Arc<OnceLock<Transport>>,
}

impl Client {
    /// A client of the agent at `address`, which begins with `http://`, `https://` or `unix://`.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), ..Self::from_variables(&|_| None) }
    }

    /// A client as the command line would be, by `NOMAD_ADDR`, `NOMAD_TOKEN`, `NOMAD_NAMESPACE`,
    /// `NOMAD_REGION`, `VAULT_TOKEN` and the variables for TLS. In a task with no `NOMAD_ADDR` it
    /// uses the task's socket, and elsewhere `http://127.0.0.1:4646`.
    pub fn from_env() -> Self {
        Self::from_variables(&|name| std::env::var(name).ok())
    }

    /// Like [`Client::from_env`], with the variables that `lookup` gives.
    pub fn from_variables(lookup: &dyn Fn(&str) -> Option<String>) -> Self {
        let get = |name| lookup(name).filter(|value| !value.is_empty());
        let mut tls = ClientTls::default();
        tls.ca_files.extend(get("NOMAD_CACERT").or_else(|| get("NOMAD_CAPATH")).map(Into::into));
        tls.identity = match (get("NOMAD_CLIENT_CERT"), get("NOMAD_CLIENT_KEY")) {
            (None, None) => None,
            (chain, key) => {
                Some((chain.unwrap_or_default().into(), key.unwrap_or_default().into()))
            }
        };
        tls.skip_verify = get("NOMAD_SKIP_VERIFY")
            .is_some_and(|value| matches!(value.to_ascii_lowercase().as_str(), "1" | "t" | "true"));
        let address = get("NOMAD_ADDR").or_else(|| get("NOMAD_UNIX_ADDR"));
        Self {
            address: address.unwrap_or_else(|| "http://127.0.0.1:4646".into()),
            region: get("NOMAD_REGION"),
            namespace: get("NOMAD_NAMESPACE"),
            token: get("NOMAD_TOKEN").map(Secret::new),
            vault_token: get("VAULT_TOKEN").map(Secret::new),
            tls,
            tls_server_name: get("NOMAD_TLS_SERVER_NAME"),
            transport: Arc::default(),
        }
    }

    /// Sets the secret of the ACL token to send.
    pub fn token(self, secret: impl Into<String>) -> Self {
        Self { token: Some(Secret::new(secret)), ..self }
    }

    /// Sets the namespace, overriding any that a job names. Lists take `*` for all namespaces.
    pub fn namespace(self, name: impl Into<String>) -> Self {
        Self { namespace: Some(name.into()), ..self }
    }

    /// The region that answers, if not the agent's own.
    pub fn region(self, name: impl Into<String>) -> Self {
        Self { region: Some(name.into()), ..self }
    }

    /// The certificates for an `https://` address. A folder among `ca_files` stands for its files.
    pub fn tls(self, tls: ClientTls) -> Self {
        Self { tls, transport: Arc::default(), ..self }
    }

    /// The DNS name that the agent's certificate must have, if not the host in its address.
    pub fn tls_server_name(self, name: impl Into<String>) -> Self {
        Self { tls_server_name: Some(name.into()), transport: Arc::default(), ..self }
    }

    /// The agent's address.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// What [`Client::namespace`] or the environment has set.
    pub fn chosen_namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// What [`Client::region`] or the environment has set.
    pub fn chosen_region(&self) -> Option<&str> {
        self.region.as_deref()
    }

    /// A request for a task's `stdout` or `stderr`, as plain bytes.
    pub fn log(&self, alloc: &str, task: &str, stream: &str) -> Request<'_> {
        let request = self.get(&format!("client/fs/logs/{alloc}"));
        request.with("task", task).with("type", stream).with("plain", true)
    }

    /// All nodes.
    pub async fn nodes(&self) -> Result<Vec<Node>, Error> {
        self.get("nodes").read().await
    }

    /// One node, with its attributes and its metadata.
    pub async fn node(&self, id: NodeId) -> Result<Node, Error> {
        self.get(&format!("node/{id}")).read().await
    }

    /// One allocation.
    pub async fn allocation(&self, id: AllocId) -> Result<Allocation, Error> {
        self.get(&format!("allocation/{id}")).read().await
    }

    /// Waits until an evaluation is no longer pending. Its `failures` say what was not placed.
    pub async fn wait_for_evaluation(&self, id: EvalId) -> Result<Evaluation, Error> {
        let path = format!("evaluation/{id}");
        let mut index = 0;
        loop {
            let eval: Evaluation = self.get(&path).watch(&mut index).await?;
            if eval.status != EvalStatus::Pending {
                return Ok(eval);
            }
        }
    }

    /// Waits until a deployment has succeeded, failed or been cancelled. It keeps waiting while the
    /// deployment is paused or its canaries await promotion.
    pub async fn wait_for_deployment(&self, id: DeploymentId) -> Result<Deployment, Error> {
        let path = format!("deployment/{id}");
        let mut index = 0;
        loop {
            let deployment: Deployment = self.get(&path).watch(&mut index).await?;
            if !deployment.status.is_active() {
                return Ok(deployment);
            }
        }
    }

    /// Any other call that is answered in JSON, such as `("GET", "/v1/services?prefix=w", None)`.
    /// An empty answer is `null`.
    pub async fn call(
        &self,
        method: &str,
        route: &str,
        body: Option<&Value>,
    ) -> Result<Value, Error> {
        let method =
            method.parse().map_err(|_| Error::Settings(format!("{method:?} is not a method")))?;
        self.route(method, route)?.body(body.map(Value::to_string).unwrap_or_default()).json().await
    }
}
