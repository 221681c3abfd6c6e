//! One run of a TCP or an HTTP check.

use drover_model::job::CheckType;
use drover_model::{CheckInstance, CheckResult, CheckStatus, Timestamp};
use http::header::HOST;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

/// How much of a failing answer is kept.
const OUTPUT_BYTES: usize = 3 << 10;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) async fn run(instance: &CheckInstance) -> CheckResult {
    let (mut result, timeout) = (CheckResult::default(), instance.check.timeout);
    let answer = tokio::time::timeout(timeout.as_duration(), ask(instance)).await;
    let (is_passing, output) =
        match answer.unwrap_or_else(|_| Err(format!("no answer within {timeout}").into())) {
            Ok(None) => (true, "tcp ok".to_owned()),
            Ok(Some((status, body))) => {
                result.status_code = Some(status);
                if status < 400 { (true, "http ok".to_owned()) } else { (false, body) }
            }
            Err(error) => (false, format!("{}:{}: {error}", instance.address, instance.port)),
        };
    (result.id, result.output, result.time) = (instance.id.clone(), output, Timestamp::now());
    result.status = if is_passing { CheckStatus::Passing } else { CheckStatus::Critical };
    result
}

/// Connects and, for HTTP, returns the status and the start of the body.
async fn ask(
    CheckInstance { check, address, port, .. }: &CheckInstance,
) -> Result<Option<(u16, String)>, Failure> {
    let socket = TcpStream::connect((address.as_str(), *port)).await?;
    if check.kind != Some(CheckType::Http) {
        return Ok(None);
    }
    let (method, path) = (
        if check.method.is_empty() { "GET" } else { &check.method },
        format!("/{}", check.path.trim_start_matches('/')),
    );
    let mut request = http::Request::builder().method(method).uri(path);
    for (name, values) in &check.header {
        request = values.iter().fold(request, |request, value| request.header(name, value));
    }
    let mut request = request.body(check.body.clone())?;
    request.headers_mut().entry(HOST).or_insert(socket.peer_addr()?.to_string().try_into()?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    let exchange = async move {
        let (head, mut body) = sender.send_request(request).await?.into_parts();
        let mut output = Vec::new();
        while head.status.as_u16() >= 400
            && output.len() < OUTPUT_BYTES
            && let Some(Ok(frame)) = body.frame().await
        {
            output.extend(frame.into_data().unwrap_or_default());
        }
        output.truncate(OUTPUT_BYTES);
        Ok(Some((head.status.as_u16(), String::from_utf8_lossy(&output).into())))
    };
    tokio::select! {
        answer = exchange => answer,
        // The answer may still be on its way to `exchange` when the connection ends.
        never = async { drop(connection.await); std::future::pending().await } => never,
    }
}
