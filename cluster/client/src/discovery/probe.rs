//! One run of a TCP or an HTTP check.

use std::sync::OnceLock;

use drover_model::job::CheckType;
use drover_model::{CheckInstance, CheckResult, CheckStatus, Timestamp, root_cause};
use tokio::net::TcpStream;

/// How much of a failing answer is kept.
const OUTPUT_BYTES: usize = 3 << 10;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) async fn run(instance: &CheckInstance) -> CheckResult {
    let mut result = CheckResult::default();
    let timeout = instance.check.timeout;
    let answer = tokio::time::timeout(timeout.as_duration(), ask(instance)).await;
    let (is_transient, output) =
        match answer.unwrap_or_else(|_| Err(format!("no answer within {timeout}").into())) {
            Ok(None) => (true, "tcp ok".to_owned()),
            Ok(Some((status, body))) => {
                result.status_code = Some(status);
                if status < 400 { (true, "http ok".to_owned()) } else { (false, body) }
            }
            Err(error) => (false, format!("{}:{}: {error}", instance.address, instance.port)),
        };
    result.id = instance.id.clone();
    result.output = output;
    result.time = Timestamp::now();
    result.status = if is_transient { CheckStatus::Passing } else { CheckStatus::Critical };
    result
}

/// Connects and, for HTTP, returns the status and the start of the body.
async fn ask(
    CheckInstance { check, address, port, .. }: &CheckInstance,
) -> Result<Option<(u16, String)>, Failure> {
    if check.kind != Some(CheckType::Http) {
        return Ok(TcpStream::connect((address.as_str(), *port)).await.map(|_| None)?);
    }
    let is_secure = check.protocol == "https";
    let host = if address.contains(':') { format!("[{address}]") } else { address.clone() };
    let url = format!(
        "{}://{host}:{port}/{}",
        if is_secure { "https" } else { "http" },
        check.path.trim_start_matches('/')
    );
    let mut request = client(is_secure, check.tls_skip_verify)?
        .request(if check.method.is_empty() { "GET" } else { &check.method }.parse()?, url);
    for (name, values) in &check.header {
        request = values.iter().fold(request, |request, value| request.header(name, value));
    }
    let mut response =
        request.body(check.body.clone()).send().await.map_err(|error| root_cause(&error))?;
    let mut output = Vec::new();
    let status = response.status().as_u16();
    while status >= 400
        && output.len() < OUTPUT_BYTES
        && let Ok(Some(piece)) = response.chunk().await
    {
        output.extend(piece);
    }
    output.truncate(OUTPUT_BYTES);
    Ok(Some((status, String::from_utf8_lossy(&output).into())))
}

/// Each run makes a connection of its own, as a new caller would.
fn client(is_secure: bool, skip_verify: bool) -> Result<&'static reqwest::Client, Failure> {
    static CLIENTS: [OnceLock<reqwest::Client>; 3] = [const { OnceLock::new() }; 3];
    let slot = &CLIENTS[if is_secure { 1 + usize::from(skip_verify) } else { 0 }];
    if let Some(client) = slot.get() {
        return Ok(client);
    }
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let _may_have_one = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().tls_danger_accept_invalid_certs(skip_verify);
    let builder = if is_secure { builder } else { builder.tls_certs_only([]) };
    let client = builder
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .pool_max_idle_per_host(0)
        .build()?;
    Ok(slot.get_or_init(|| client))
}
