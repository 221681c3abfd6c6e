//! The HTTP client for Vault, and its errors.

use std::time::Duration;

use drover_model::{ClientTls, Secret, root_cause};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Certificate, ClientBuilder, Identity, Method, StatusCode, Url};
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 32 << 20;
const MOST_REDIRECTS: usize = 3;

/// A client of one Vault. Its clones share their connections.
#[derive(Clone, Debug)]
pub struct Vault {
    client: reqwest::Client,
    address: String,
    namespace: String,
    pub(crate) token: Option<Secret>,
}

/// Why a call to Vault failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)] // Each message says it.
pub enum VaultError {
    #[error("cannot use Vault's settings: {0}")]
    Settings(String),
    #[error("cannot reach Vault at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("Vault refused {path} (status {status}): {answer}")]
    Refused { path: String, status: u16, answer: String },
}

impl VaultError {
    /// Whether the error is transient, as when Vault is unreachable or sealed.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused { status: 412 | 429 | 500.., .. })
    }
}

/// A standby redirects to the active server. The token is sent along, so TLS must not be dropped.
fn redirect(attempt: Attempt<'_>) -> Action {
    let is_secure = |url: &Url| url.scheme() == "https";
    if attempt.previous().iter().any(is_secure) && !is_secure(attempt.url()) {
        attempt.error("it redirects from https to http; check its `api_addr`")
    } else if attempt.previous().len() > MOST_REDIRECTS {
        attempt.error("it redirects in a circle; check its `api_addr`")
    } else {
        attempt.follow()
    }
}

fn secured(tls: &ClientTls) -> Result<ClientBuilder, String> {
    let [roots, own] = tls.pem(std::fs::read)?;
    let unusable = |error| format!("cannot use the certificates: {}", root_cause(&error));
    let mut builder = ClientBuilder::new().tls_danger_accept_invalid_certs(tls.skip_verify);
    if !tls.ca_files.is_empty() {
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(&roots).map_err(unusable)?);
    }
    match tls.identity {
        Some(_) => Ok(builder.identity(Identity::from_pem(&own).map_err(unusable)?)),
        None => Ok(builder),
    }
}

impl Vault {
    /// A client of the Vault at the URL `address`. It connects at the first call.
    pub fn new(address: &str, tls: &ClientTls) -> Result<Self, VaultError> {
        #[allow(deprecated, reason = "ring builds with a C compiler alone")]
        let _may_have_one = rustls::crypto::ring::default_provider().install_default();
        let builder = match Url::parse(address).as_ref().map(Url::scheme) {
            // This skips loading the system's CA certificates.
            Ok("http") => ClientBuilder::new().tls_certs_only([]),
            Ok("https") => secured(tls).map_err(VaultError::Settings)?,
            _ => {
                return Err(VaultError::Settings(format!(
                    "the address {address:?} must begin with http:// or https://"
                )));
            }
        };
        let client = builder
            .timeout(TIMEOUT)
            .redirect(Policy::custom(redirect))
            .referer(false)
            .build()
            .map_err(|error| VaultError::Settings(root_cause(&error)))?;
        Ok(Self {
            client,
            address: address.trim_end_matches('/').to_owned(),
            namespace: String::new(),
            token: None,
        })
    }

    /// Returns a copy of this client that authenticates with `token`.
    #[must_use]
    pub fn with_token(&self, token: Secret) -> Self {
        Self { token: Some(token), ..self.clone() }
    }

    /// Returns a copy of this client that uses `namespace`, or the current one if that is empty.
    #[must_use]
    pub fn within(&self, namespace: &str) -> Self {
        Self {
            namespace: if namespace.is_empty() { &self.namespace } else { namespace }.to_owned(),
            ..self.clone()
        }
    }

    /// The Vault namespace of this client's calls; empty for the root namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Returns Vault's health status, which includes `version`, `cluster_name` and `cluster_id`.
    pub async fn health(&self) -> Result<Value, VaultError> {
        Self { namespace: String::new(), ..self.clone() }
            .get("sys/health?standbyok=true&perfstandbyok=true")
            .await
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value, VaultError> {
        self.call(Method::GET, path, None).await
    }

    pub(crate) async fn put(&self, path: &str, body: Value) -> Result<Value, VaultError> {
        self.call(Method::PUT, path, Some(body)).await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value, VaultError> {
        let unreachable =
            |cause: String| VaultError::Unreachable { address: self.address.clone(), cause };
        let headers = [
            ("X-Vault-Token", self.token.as_ref().map_or("", Secret::expose)),
            ("X-Vault-Namespace", &self.namespace),
            // Vault Agent and Vault Proxy can be set to refuse requests without this header.
            ("X-Vault-Request", "true"),
        ];
        // A path may hold a query, but a `#` in it is a part of a name.
        let route = path.trim_start_matches('/').replace('#', "%23");
        let request = self.client.request(method, format!("{}/v1/{route}", self.address));
        let request = headers
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .fold(request, |request, (name, value)| request.header(name, value));
        let response = body
            .iter()
            .fold(request, |request, body| request.json(body))
            .send()
            .await
            .map_err(|error| unreachable(root_cause(&error)))?;
        let status = response.status();
        let body = Limited::new(reqwest::Body::from(response), LARGEST_ANSWER).collect().await;
        let bytes = body.map_err(|error| match error.is::<LengthLimitError>() {
            true => unreachable(format!("the answer is larger than {LARGEST_ANSWER} bytes")),
            false => unreachable(root_cause(&*error)),
        });
        let bytes = bytes?.to_bytes();
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        // A proxy's own page would pass for an empty secret, or with 404 for an absent one.
        let is_telling = status.is_success() || status == StatusCode::NOT_FOUND;
        if is_telling && !answer.is_object() && status != StatusCode::NO_CONTENT {
            let status = status.as_u16();
            let cause = format!("the answer for {path} (status {status}) is not Vault's JSON");
            return Err(unreachable(cause));
        }
        if status.is_success() {
            return Ok(answer);
        }
        let errors = answer["errors"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .flat_map(str::split_whitespace);
        Err(VaultError::Refused {
            path: path.to_owned(),
            status: status.as_u16(),
            answer: errors.collect::<Vec<_>>().join(" "),
        })
    }
}
