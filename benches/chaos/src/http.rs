//! Requests that may well go unanswered.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;

use crate::lab::{CONSUL, SERVERS, TOKEN, api};

const PATIENCE: Duration = Duration::from_secs(3);
/// For what takes long by itself.
pub(crate) const LONG_PATIENCE: Duration = Duration::from_secs(30);

static TLS: OnceLock<Arc<ClientConfig>> = OnceLock::new();

/// Trusts the authority in this PEM file from now on.
pub(crate) fn trust(authority: &Path) -> Result<()> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(authority)? {
        roots.add(certificate?)?;
    }
    ensure!(!roots.is_empty(), "{} has no certificate yet", authority.display());
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    TLS.get_or_init(|| config.into());
    Ok(())
}

/// One request. It goes to an agent over TLS, and to Consul without.
pub(crate) struct Request<'a> {
    pub(crate) address: SocketAddr,
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    pub(crate) body: &'a [u8],
    pub(crate) token: &'a str,
    pub(crate) patience: Duration,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    is_json: bool,
    pub(crate) body: Vec<u8>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(address: SocketAddr, method: &'a str, path: &'a str) -> Self {
        Self { address, method, path, body: &[], token: TOKEN, patience: PATIENCE }
    }

    /// After an error nobody knows whether it has taken effect.
    pub(crate) fn send(&self) -> Result<Answer> {
        let socket = TcpStream::connect_timeout(&self.address, PATIENCE)?;
        socket.set_read_timeout(Some(self.patience))?;
        socket.set_write_timeout(Some(self.patience))?;
        socket.set_nodelay(true)?;
        if self.address == CONSUL {
            return self.exchange(socket);
        }
        let is_server = SERVERS.map(api).any(|server| server == self.address);
        let name = if is_server { "server.global.nomad" } else { "client.global.nomad" };
        let config = TLS.get().context("the authority is not known yet")?;
        let connection = ClientConnection::new(Arc::clone(config), name.try_into()?)?;
        self.exchange(StreamOwned::new(connection, socket))
    }

    /// The body of a success.
    pub(crate) fn fetch(&self) -> Result<Vec<u8>> {
        let Self { address, method, path, .. } = self;
        let answer = self.send();
        let Answer { status, body, .. } =
            answer.with_context(|| format!("{method} {address}/v1/{path}"))?;
        let said = || String::from_utf8_lossy(&body);
        ensure!(status == 200, "{method} {address}/v1/{path}: {status} {}", said());
        Ok(body)
    }

    fn exchange(&self, mut stream: impl Read + Write) -> Result<Answer> {
        let Self { address, method, path, body, token, .. } = self;
        let head = format!(
            "{method} /v1/{path} HTTP/1.0\r\nHost: {address}\r\nX-Nomad-Token: {token}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat())?;
        let mut answer = Vec::new();
        match stream.read_to_end(&mut answer) {
            // TLS may end without a goodbye. A body that is cut off fails to parse.
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error.into()),
            _ => {}
        }
        let end = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n");
        let body = answer.split_off(end.context("the answer was cut off")? + 4);
        let head = String::from_utf8(answer)?;
        let status = head.split(' ').nth(1).context("the answer has no status")?.parse()?;
        Ok(Answer { status, is_json: head.contains("application/json"), body })
    }
}

/// The status and the body. After an error nobody knows whether the request has taken effect.
pub(crate) fn send(
    address: SocketAddr,
    method: &str,
    path: &str,
    body: &Value,
) -> Result<(u16, Value)> {
    let body = body.to_string();
    let Answer { status, is_json, body } =
        Request { body: body.as_bytes(), ..Request::new(address, method, path) }.send()?;
    Ok((
        status,
        if is_json { serde_json::from_slice(&body)? } else { String::from_utf8(body)?.into() },
    ))
}

/// Whether nobody listened, so that the request cannot have taken effect.
pub(crate) fn was_not_sent(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(|error: &io::Error| error.kind() == ErrorKind::ConnectionRefused)
}

/// The body of a success.
pub(crate) fn ask(address: SocketAddr, method: &str, path: &str, body: &Value) -> Result<Value> {
    let (status, answer) = send(address, method, path, body)
        .with_context(|| format!("{method} {address}/v1/{path}"))?;
    ensure!(status == 200, "{method} {address}/v1/{path}: {status} {answer}");
    Ok(answer)
}

pub(crate) fn list(address: SocketAddr, path: &str) -> Result<Vec<Value>> {
    let request = Request { patience: LONG_PATIENCE, ..Request::new(address, "GET", path) };
    Ok(serde_json::from_slice(&request.fetch()?)?)
}

/// Tries for two minutes, and then gives the last error.
pub(crate) fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < Duration::from_secs(120) => {
                std::thread::sleep(Duration::from_millis(200))
            }
            outcome => return outcome,
        }
    }
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
