//! Requests that may well go unanswered.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(3);

/// The status and the body. After an error nobody knows whether the request has taken effect.
pub(crate) fn send(
    address: SocketAddr,
    method: &str,
    path: &str,
    body: &Value,
) -> Result<(u16, Value)> {
    let (mut socket, mut answer, body) =
        (TcpStream::connect_timeout(&address, PATIENCE)?, String::new(), body.to_string());
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(
        format!(
            "{method} /v1/{path} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .as_bytes(),
    )?;
    socket.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer was cut off")?;
    let status = head.split(' ').nth(1).context("the answer has no status")?.parse()?;
    Ok((
        status,
        if head.contains("application/json") { serde_json::from_str(body)? } else { body.into() },
    ))
}

/// The body of a success.
pub(crate) fn ask(address: SocketAddr, method: &str, path: &str, body: &Value) -> Result<Value> {
    let (status, answer) = send(address, method, path, body)
        .with_context(|| format!("{method} {address}/v1/{path}"))?;
    ensure!(status == 200, "{method} {address}/v1/{path}: {status} {answer}");
    Ok(answer)
}

pub(crate) fn list(address: SocketAddr, path: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(ask(address, "GET", path, &Value::Null)?)?)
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
