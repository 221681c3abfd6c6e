//! Which agent a command talks to, and one exchange with it.

use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use clap::Args;
use http::{Method, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args, Clone)]
#[command(next_help_heading = "The agent to talk to")]
pub(crate) struct Target {
    /// Its address [NOMAD_ADDR; default: http://127.0.0.1:4646]
    #[arg(long, global = true)]
    address: Option<String>,
    /// The region [NOMAD_REGION]
    #[arg(long, global = true)]
    pub(crate) region: Option<String>,
    /// The namespace, or * for all [NOMAD_NAMESPACE]
    #[arg(long, global = true)]
    pub(crate) namespace: Option<String>,
    /// The token [NOMAD_TOKEN]
    #[arg(long, global = true)]
    token: Option<String>,
    /// Your Vault token, for a job that names an entity alias [VAULT_TOKEN]
    #[arg(long, global = true)]
    vault_token: Option<String>,
    /// The authority that signed its certificate [NOMAD_CACERT]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) ca_cert: Option<String>,
    /// A folder of such authorities [NOMAD_CAPATH]
    #[arg(long, global = true, value_name = "DIR")]
    pub(super) ca_path: Option<String>,
    /// The certificate to show it [NOMAD_CLIENT_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) client_cert: Option<String>,
    /// That certificate's key [NOMAD_CLIENT_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) client_key: Option<String>,
    /// The name that its certificate must have [NOMAD_TLS_SERVER_NAME]
    #[arg(long, global = true, value_name = "NAME")]
    pub(super) tls_server_name: Option<String>,
    /// Trust any certificate [NOMAD_SKIP_VERIFY]
    #[arg(long, global = true)]
    pub(super) tls_skip_verify: bool,
}

/// Nothing listens at the address.
#[derive(Debug)]
pub(crate) struct Unreachable(pub(crate) String);

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot reach an agent at {}", self.0)
    }
}

/// A flag's value, or else a variable's.
pub(super) fn setting(flag: &Option<String>, variable: &str) -> Option<String> {
    flag.clone().or_else(|| std::env::var(variable).ok()).filter(|value| !value.is_empty())
}

impl Target {
    pub(crate) fn address(&self) -> String {
        setting(&self.address, "NOMAD_ADDR")
            .or_else(|| setting(&None, "NOMAD_UNIX_ADDR"))
            .unwrap_or_else(|| "http://127.0.0.1:4646".into())
    }

    /// What the same certificates come to on the RPC port, which takes all three or none.
    pub(crate) fn rpc_tls(&self) -> Result<Option<drover_rpc::Tls>> {
        let mut tls = drover_rpc::TlsSettings::default();
        let files = [
            (&self.ca_cert, "NOMAD_CACERT"),
            (&self.client_cert, "NOMAD_CLIENT_CERT"),
            (&self.client_key, "NOMAD_CLIENT_KEY"),
        ];
        (tls.ca_file, tls.cert_file, tls.key_file) =
            match files.map(|(flag, variable)| setting(flag, variable)) {
                [None, None, None] => return Ok(None),
                [Some(ca), Some(cert), Some(key)] => (ca.into(), cert.into(), key.into()),
                _ => bail!("TLS on the RPC port needs -ca-cert, -client-cert and -client-key"),
            };
        Ok(Some(drover_rpc::Tls::load(&tls)?))
    }

    pub(crate) fn region(&self) -> Option<String> {
        setting(&self.region, "NOMAD_REGION")
    }

    pub(crate) fn namespace(&self) -> Option<String> {
        setting(&self.namespace, "NOMAD_NAMESPACE")
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        headers: &[(&str, String)],
    ) -> Result<Response<Incoming>> {
        let address = self.address();
        let (socket, host, prefix) = self.connect(&address).await?;
        let mut request =
            Request::builder().method(method).uri(format!("{prefix}{path}")).header("host", host);
        request = setting(&self.token, "NOMAD_TOKEN")
            .into_iter()
            .fold(request, |request, token| request.header("x-nomad-token", token));
        request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        // It goes only with a job that needs it.
        let is_wanted =
            path.contains("/revert?") || body.windows(9).any(|word| word == br#""Vault":{"#);
        request = setting(&self.vault_token, "VAULT_TOKEN")
            .into_iter()
            .filter(|_| is_wanted)
            .fold(request, |request, token| request.header("x-vault-token", token));
        exchange(socket, request.body(Full::new(body))?)
            .await
            .with_context(|| format!("no answer from {address}"))
    }

    /// Also gives the `Host` to name, and what paths begin with.
    async fn connect(&self, address: &str) -> Result<(Box<dyn Socket>, String, String)> {
        let unreachable = || Unreachable(address.to_owned());
        if let Some(path) = address.strip_prefix("unix://") {
            // Through its folder, since a socket's path holds only 108 bytes and a task's is longer.
            let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
            let folder = std::fs::File::open(format!("{folder}/")).with_context(unreachable)?;
            let socket =
                UnixStream::connect(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))
                    .await
                    .with_context(unreachable)?;
            return Ok((Box::new(socket), "localhost".into(), String::new()));
        }
        let uri: Uri = address.parse().with_context(|| format!("{address:?} is not an address"))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            bail!("the address {address:?} must begin with http://, https:// or unix://");
        };
        let (host, is_secure) = (authority.host().trim_matches(['[', ']']), scheme == "https");
        let connecting = TcpStream::connect((
            host,
            authority.port_u16().unwrap_or(if is_secure { 443 } else { 80 }),
        ));
        let socket = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .unwrap_or_else(|late| Err(late.into()))
            .with_context(unreachable)?;
        socket.set_nodelay(true)?;
        let socket: Box<dyn Socket> = match is_secure {
            true => Box::new(
                self.secure(socket, host)
                    .await
                    .with_context(|| format!("cannot talk TLS with {address}"))?,
            ),
            false => Box::new(socket),
        };
        Ok((socket, authority.to_string(), uri.path().trim_end_matches('/').to_owned()))
    }
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

async fn exchange(
    socket: Box<dyn Socket>,
    request: Request<Full<Bytes>>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await
}
