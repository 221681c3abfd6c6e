//! Starting a server's agent, and calling its HTTP API.

use drover_agent::{Agent, AgentConfig, ConfigLoader};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) fn config(settings: &str) -> AgentConfig {
    let only_a_server = "client { enabled = false } ports { http = 0, rpc = 0, serf = 0 }";
    ConfigLoader::dev().text("base", only_a_server).text("test", settings).load().unwrap()
}

pub(crate) async fn start(settings: &str) -> Agent {
    Agent::builder().start(config(settings)).await.unwrap()
}

pub(crate) async fn connect(agent: &Agent) -> TcpStream {
    TcpStream::connect(agent.url().trim_start_matches("http://")).await.unwrap()
}

/// The status and the body. HTTP/1.0 keeps the answer in one piece.
pub(crate) async fn ask(
    agent: &Agent,
    method: &str,
    path: &str,
    body: impl ToString,
) -> (u16, String) {
    let (mut socket, body, mut answer) = (connect(agent).await, body.to_string(), String::new());
    let request =
        format!("{method} /v1/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_to_string(&mut answer).await.unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

#[track_caller]
pub(crate) fn assert_answer((status, body): (u16, String), wanted: u16, part: &str) {
    assert!(status == wanted && body.contains(part), "{status} {body}");
}
