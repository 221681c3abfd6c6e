//! Blocking reads, against set answers: a real agent gives these only by chance or by a fault.

use std::time::Duration;

use drover_consul_sync::{ConsulError, HttpConsul};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

type Read = Result<(Option<Value>, u64), ConsulError>;

/// Reads a key after the index `after`, and gives also what was asked for.
async fn read(after: u64, answers: &[&str]) -> (Read, Vec<String>) {
    serve(answers, async |client| client.read("kv/a", &[], after).await).await
}

async fn serve(answers: &[&str], ask: impl AsyncFnOnce(HttpConsul) -> Read) -> (Read, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = HttpConsul::new(&listener.local_addr().unwrap().to_string()).unwrap();
    let mut targets = Vec::new();
    let serving = async {
        for answer in answers {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            let first = lines.next_line().await.unwrap().unwrap();
            targets.push(first.split(' ').nth(1).unwrap().to_owned());
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            lines.get_mut().write_all(format!("HTTP/1.0 {answer}").as_bytes()).await.unwrap();
        }
        std::future::pending().await
    };
    let read = tokio::select! {
        read = ask(client) => read,
        never = serving => never,
    };
    (read, targets)
}

#[tokio::test]
async fn an_index_that_falls_begins_the_watch_anew() {
    let answers = ["200 -\r\nX-Consul-Index: 4\r\n\r\n1", "200 -\r\nX-Consul-Index: 5\r\n\r\n2"];
    let (read, targets) = read(9, &answers).await;
    assert_eq!(targets, ["/v1/kv/a?index=9&wait=270s", "/v1/kv/a"]);
    assert_eq!(read, Ok((Some(json!(2)), 5)));
}

#[tokio::test]
async fn any_server_may_answer_unless_it_is_too_far_behind() {
    let (wait, max_stale) = (Duration::from_secs(7), Duration::from_secs(5));
    for (behind, wanted, reads) in [(5000, 1, 1), (5001, 2, 2)] {
        let first =
            format!("200 -\r\nX-Consul-Index: 4\r\nX-Consul-LastContact: {behind}\r\n\r\n1");
        let ask =
            async |client: HttpConsul| client.read_stale("kv/a", &[], 3, wait, max_stale).await;
        let (read, targets) = serve(&[&first, "200 -\r\nX-Consul-Index: 4\r\n\r\n2"], ask).await;
        assert_eq!(targets, ["/v1/kv/a?stale=true&index=3&wait=7s", "/v1/kv/a"][..reads]);
        assert_eq!(read, Ok((Some(json!(wanted)), 4)));
    }
}

#[tokio::test]
async fn an_index_of_zero_can_be_waited_on() {
    assert_eq!(read(0, &["404 -\r\nX-Consul-Index: 0\r\n\r\n"]).await.0, Ok((None, 1)));
}

#[tokio::test]
async fn a_proxys_404_is_not_taken_for_an_absent_key() {
    let (read, _) = read(0, &["404 -\r\n\r\nno such backend"]).await;
    assert!(matches!(read, Err(ConsulError::Refused { status: 404, .. })));
}
