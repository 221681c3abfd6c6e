//! One exchange with the agent, over TCP, TLS or a Unix socket.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::Duration;

use bytes::Bytes;
use drover_model::root_cause;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Method, Response, Url, redirect};

use super::tls::{self, NAME};
use super::{Client, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for an answer before probing the agent's health, and the probe's timeout.
const SILENCE: Duration = Duration::from_secs(12);
/// Any agent answers this at once, by itself and without a token.
const SIGN_OF_LIFE: &str = "/v1/agent/health?type=none";

/// The HTTP client and base URL for one agent.
#[derive(Debug)]
pub(super) struct Transport {
    http: reqwest::Client,
    /// What every URL begins with.
    base: String,
    /// The `Host` to name.
    host: String,
    /// Held open, since the path of a Unix socket goes through it.
    _folder: Option<File>,
}

/// Resolves the name that the certificate must have to the host in the address.
struct Alias(String);

impl Resolve for Alias {
    fn resolve(&self, _: Name) -> Resolving {
        let found = tokio::net::lookup_host((self.0.clone(), 0));
        Box::pin(async { Ok(Box::new(found.await?) as Addrs) })
    }
}

/// `error` and all that has caused it. An `io::Error` does not name what it wraps as its source.
pub(super) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |cause| match cause.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => cause.source(),
    })
}

impl Client {
    /// It leaves out the URL, whose query may hold what is not for a log.
    pub(super) fn failure(&self, error: reqwest::Error) -> Error {
        let address = self.address.clone();
        if let Some(advice) = self.tls_advice(&error) {
            return Error::NoAnswer { address, source: advice.into() };
        } else if error.is_builder() {
            let cause = root_cause(&error);
            return Error::Settings(format!("the token or the route cannot be sent: {cause}"));
        }
        let io = causes(&error).find_map(|cause| cause.downcast_ref().map(io::Error::kind));
        let kind = if error.is_timeout() { Some(ErrorKind::TimedOut) } else { io };
        let source = io::Error::new(kind.unwrap_or(ErrorKind::Other), root_cause(&error));
        match error.is_connect() {
            true => Error::Unreachable { address, source },
            false => Error::NoAnswer { address, source: source.into() },
        }
    }

    /// Waits for `answer` as long as the agent answers health probes, since some calls are slow.
    pub(super) async fn while_alive<T>(&self, answer: impl Future<Output = T>) -> Result<T, Error> {
        let falls_silent = async {
            loop {
                tokio::time::sleep(SILENCE).await;
                let asking = self.send(Method::GET, SIGN_OF_LIFE, Bytes::new(), &[]);
                match tokio::time::timeout(SILENCE, asking).await {
                    Ok(Err(error)) if error.is_timeout() => break,
                    Ok(_) => {}
                    Err(_) => break,
                }
            }
            let source = io::Error::new(ErrorKind::TimedOut, "the agent is frozen or cut off");
            Error::NoAnswer { address: self.address.clone(), source: source.into() }
        };
        tokio::select! {
            biased;
            answer = answer => Ok(answer),
            error = falls_silent => Err(error),
        }
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        headers: &[(&str, String)],
    ) -> Result<Response, Error> {
        let Transport { http, base, host, .. } = match self.transport.get() {
            Some(transport) => transport,
            None => {
                let transport = self.open()?;
                self.transport.get_or_init(|| transport)
            }
        };
        // The Vault token is sent only with a job that needs it.
        let vault_token = self.vault_token.as_ref().filter(|_| {
            path.contains("/revert?") || body.windows(9).any(|word| word == br#""Vault":{"#)
        });
        let tokens = [("x-nomad-token", self.token.as_ref()), ("x-vault-token", vault_token)];
        let tokens = tokens.into_iter().filter_map(|(name, token)| Some((name, token?.expose())));
        let all = tokens.chain(headers.iter().map(|(name, value)| (*name, value.as_str())));
        let request = http.request(method, format!("{base}{path}")).header("host", host).body(body);
        let request = all.fold(request, |request, (name, value)| request.header(name, value));
        request.send().await.map_err(|error| self.failure(error))
    }

    fn open(&self) -> Result<Transport, Error> {
        let address = &self.address;
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(0);
        let mut _folder = None;
        let mut url = address.as_str();
        if let Some(path) = address.strip_prefix("unix://") {
            // Through its folder, since a socket's path holds only 108 bytes and a task's is longer.
            let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
            let unreachable = |source| Error::Unreachable { address: address.clone(), source };
            let folder = _folder.insert(File::open(format!("{folder}/")).map_err(unreachable)?);
            builder = builder.unix_socket(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()));
            url = "http://localhost";
        }
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| {
            Error::Settings(format!(
                "the address {address:?} must be a URL that begins with http://, https:// or unix://"
            ))
        })?;
        let own_host = url.host_str().unwrap_or_default().to_owned();
        let host = url.port().map_or(own_host.clone(), |port| format!("{own_host}:{port}"));
        let own_host = own_host.trim_matches(['[', ']']);
        if url.scheme() == "http" {
            builder = tls::unused(builder)?;
        } else {
            builder = tls::configure(builder, &self.tls)?;
            if let Some(name) = self.tls_server_name.as_ref().filter(|name| *name != own_host) {
                if url.set_host(Some(name)).is_err() || url.domain().is_none() {
                    return Err(tls::unusable(format!("{name:?} is not a DNS name ({NAME})")));
                }
                builder = builder.dns_resolver(Alias(own_host.to_owned()));
            }
        }
        let http = builder.build().map_err(|error| tls::refused(&error, &self.tls))?;
        Ok(Transport { http, base: url.as_str().trim_end_matches('/').to_owned(), host, _folder })
    }
}
