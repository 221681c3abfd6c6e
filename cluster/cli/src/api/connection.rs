//! One exchange with the agent, over TCP, TLS or a Unix socket.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::{Client, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an answer may take before the agent is asked whether it lives, and how long that may take.
const SILENCE: Duration = Duration::from_secs(12);
/// Any agent answers this at once, by itself and without a token.
const SIGN_OF_LIFE: &str = "/v1/agent/health?type=none";

impl Client {
    pub(super) fn no_answer(&self, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
        let source = self.tls_advice(&cause).map_or_else(|| cause.into(), Into::into);
        Error::NoAnswer { address: self.address.clone(), source }
    }

    /// Waits for `answer` as long as the agent shows signs of life, since some are meant to take long.
    pub(crate) async fn while_alive<T>(&self, answer: impl Future<Output = T>) -> Result<T, Error> {
        let falls_silent = async {
            loop {
                tokio::time::sleep(SILENCE).await;
                let asking = self.send(Method::GET, SIGN_OF_LIFE, Bytes::new(), &[]);
                match tokio::time::timeout(SILENCE, asking).await {
                    Ok(Err(Error::Unreachable { source, .. }))
                        if source.kind() == ErrorKind::TimedOut =>
                    {
                        break;
                    }
                    Ok(_) => {}
                    Err(_) => break,
                }
            }
        };
        tokio::select! {
            biased;
            answer = answer => Ok(answer),
            () = falls_silent => Err(self.no_answer(io::Error::new(ErrorKind::TimedOut, "the agent is frozen or cut off"))),
        }
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        headers: &[(&str, String)],
    ) -> Result<Response<Incoming>, Error> {
        let (socket, host, prefix) = self.connect().await?;
        // It goes only with a job that needs it.
        let vault_token = self.vault_token.as_ref().filter(|_| {
            path.contains("/revert?") || body.windows(9).any(|word| word == br#""Vault":{"#)
        });
        let mut request =
            Request::builder().method(method).uri(format!("{prefix}{path}")).header("host", host);
        for (name, token) in
            [("x-nomad-token", self.token.as_ref()), ("x-vault-token", vault_token)]
        {
            request =
                token.iter().fold(request, |request, token| request.header(name, token.expose()));
        }
        request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let request = request.body(Full::new(body)).map_err(|error| {
            Error::Settings(format!("the token or the route cannot be sent: {error}"))
        })?;
        exchange(socket, request).await.map_err(|cause| self.no_answer(cause))
    }

    /// Also gives the `Host` to name, and what paths begin with.
    async fn connect(&self) -> Result<(Box<dyn Socket>, String, String), Error> {
        let address = &self.address;
        let unreachable = |source| Error::Unreachable { address: address.clone(), source };
        if let Some(path) = address.strip_prefix("unix://") {
            // Through its folder, since a socket's path holds only 108 bytes and a task's is longer.
            let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
            let folder = std::fs::File::open(format!("{folder}/")).map_err(unreachable)?;
            let short = format!("/proc/self/fd/{}/{name}", folder.as_raw_fd());
            let socket = UnixStream::connect(short).await.map_err(unreachable)?;
            return Ok((Box::new(socket), "localhost".into(), String::new()));
        }
        let uri: Uri = address.parse().unwrap_or_default();
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(Error::Settings(format!(
                "the address {address:?} must be a URL that begins with http://, https:// or unix://"
            )));
        };
        let (host, is_secure) = (authority.host().trim_matches(['[', ']']), scheme == "https");
        let port = authority.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let socket = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect((host, port)))
            .await
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(unreachable)?;
        socket.set_nodelay(true).map_err(unreachable)?;
        let socket: Box<dyn Socket> = match is_secure {
            true => Box::new(self.secure(socket, host).await?),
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
