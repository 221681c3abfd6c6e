//! The client against the real Vault from `PATH`, and against set answers for what stands before one.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use drover_model::{ClientTls, Secret};
use drover_vault::Vault;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

struct Server {
    process: Child,
    address: String,
    root: Vault,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _may_have_ended = (self.process.kill(), self.process.wait());
    }
}

fn client(address: &str) -> Vault {
    Vault::new(address, &ClientTls::default()).unwrap().with_token(Secret::new("root"))
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("it never happened")
}

async fn start() -> Server {
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new("vault");
    command.args(["server", "-dev", "-dev-no-store-token", "-dev-root-token-id=root"]);
    command
        .arg(format!("-dev-listen-address={socket}"))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let (process, address) =
        (command.spawn().expect("these tests need `vault` in PATH"), format!("http://{socket}"));
    let server = Server { process, root: client(&address), address };
    soon(async {
        while !matches!(server.root.secret("secret/db", &[("word", "sesame")]).await, Ok(Some(_))) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
    server
}

/// Gives every request the same `answer`, if it has the header that Vault's proxy can ask for.
async fn in_front(answer: String) -> Vault {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut lines, mut head) = (BufReader::new(socket).lines(), Vec::new());
            while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty())
            {
                head.push(line);
            }
            let is_marked = head.iter().any(|line| line == "x-vault-request: true");
            let answer = answer.replace("TARGET", head[0].split(' ').nth(1).unwrap());
            let answer = format!("HTTP/1.0 {}", if is_marked { &answer } else { "412 -\r\n\r\n" });
            lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
        }
    });
    client(&address)
}

async fn data(vault: &Vault, path: &str) -> Value {
    vault.secret(path, &[]).await.unwrap().unwrap()["data"]["data"].clone()
}

#[tokio::test]
async fn a_versioned_store_is_written_read_and_listed_with_or_without_its_prefix() {
    let server = start().await;
    let vault = &server.root;
    vault.secret("secret/data/db#2", &[("word", "other")]).await.unwrap();
    assert_eq!(data(vault, "secret/data/db").await, json!({ "word": "sesame" }));
    assert_eq!(data(vault, "secret/db#2").await, json!({ "word": "other" }));
    assert_eq!(data(vault, "secret/db?version=1").await, json!({ "word": "sesame" }));
    assert_eq!(vault.list("secret").await, Ok(json!(["db", "db#2"])));
    assert_eq!(vault.list("secret/absent").await, Ok(json!([])));
    assert_eq!(vault.secret("secret/absent", &[]).await, Ok(None));
    assert!(vault.list("unmounted/db").await.unwrap_err().to_string().contains("no handler"));
}

#[tokio::test]
async fn a_token_is_kept_past_its_first_life_until_it_can_be_renewed_no_more() {
    let server = start().await;
    let began = std::time::Instant::now();
    let wish = [("ttl", "8s"), ("explicit_max_ttl", "16s")];
    let answer = server.root.secret("auth/token/create", &wish).await.unwrap().unwrap();
    let token = Secret::new(answer["auth"]["client_token"].as_str().unwrap());
    soon(server.root.hold(&answer)).await;
    let left = server.root.with_token(token).look_up().await.map(|token| token.ttl);
    assert!(began.elapsed() > Duration::from_secs(8));
    assert!(left.unwrap_or_default() < Duration::from_secs(4));
}

#[tokio::test]
async fn a_secret_id_comes_of_a_write_with_no_fields_and_is_held_for_its_own_life() {
    let server = start().await;
    let vault = &server.root;
    vault.write("sys/auth/approle", &[("type", "approle")]).await.unwrap();
    vault.write("auth/approle/role/app", &[("secret_id_ttl", "2h")]).await.unwrap();
    let answer = vault.write("auth/approle/role/app/secret-id", &[]).await.unwrap().unwrap();
    assert_eq!(answer["data"]["secret_id_ttl"], 7200);

    tokio::time::pause();
    let began = tokio::time::Instant::now();
    vault.hold(&answer).await;
    assert!((3600..7200).contains(&began.elapsed().as_secs()));
}

#[tokio::test]
async fn a_rate_limit_and_a_seal_are_waited_out_and_a_refusal_is_not() {
    let server = start().await;
    let vault = &server.root;
    let stranger = vault.with_token(Secret::new("wrong"));
    assert!(!stranger.secret("secret/db", &[]).await.unwrap_err().is_outage());

    let quota = [("path", "secret/"), ("rate", "1"), ("interval", "1h")];
    vault.secret("sys/quotas/rate-limit/one", &quota).await.unwrap();
    data(vault, "secret/db").await;
    assert!(vault.secret("secret/db", &[]).await.unwrap_err().is_outage());

    vault.secret("sys/seal", &[("", "")]).await.unwrap();
    assert!(vault.look_up().await.unwrap_err().is_outage());
}

#[tokio::test]
async fn a_standby_is_followed_with_the_token_but_not_in_a_circle() {
    let server = start().await;
    let standby = in_front(format!("307 -\r\nLocation: {}TARGET\r\n\r\n", server.address)).await;
    assert_eq!(data(&standby, "secret/db").await, json!({ "word": "sesame" }));
    let circle = in_front("307 -\r\nLocation: TARGET\r\n\r\n".into()).await;
    assert!(circle.look_up().await.unwrap_err().to_string().contains("in a circle"));
}

#[tokio::test]
async fn a_page_from_something_else_is_not_taken_for_an_empty_or_absent_secret() {
    for status in [200, 404] {
        let portal = in_front(format!("{status} -\r\n\r\n<p>Down for maintenance")).await;
        let error = portal.secret("secret/db", &[]).await.unwrap_err();
        assert!(error.is_outage() && error.to_string().contains("not Vault's JSON"), "{error}");
    }
}

#[tokio::test]
async fn a_token_in_its_last_moment_is_not_taken_for_one_without_end() {
    for (end, is_endless) in [(json!("2001-01-01T00:00:00Z"), false), (Value::Null, true)] {
        let answer = json!({ "data": { "ttl": 0, "expire_time": end } });
        let token = in_front(format!("200 -\r\n\r\n{answer}")).await.look_up().await.unwrap();
        assert_eq!(token.ttl.is_zero(), is_endless);
    }
}

#[tokio::test]
async fn a_root_token_has_no_end() {
    let server = start().await;
    assert_eq!(server.root.look_up().await.unwrap().ttl, Duration::ZERO);
}
