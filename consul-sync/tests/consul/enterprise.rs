//! Namespaces, against a fake of Consul Enterprise that follows its API manual.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use drover_consul_sync::{ConsulError, ConsulSync, HttpConsul};
use drover_model::ServiceRegistry;
use serde_json::{Value, json};

use crate::samples::*;

#[derive(Default)]
struct Fake {
    is_licensed: bool,
    services: Vec<Value>,
    requests: Vec<String>,
}

impl Fake {
    fn answer(&mut self, target: &str, mut body: Value) -> (u16, Value) {
        self.requests.push(target.to_owned());
        let (path, namespace) = target.split_once("?ns=").unwrap_or((target, "default"));
        match path.trim_start_matches("/v1/").split('/').collect::<Vec<_>>()[..] {
            ["agent", "self"] => (
                200,
                json!({
                    "Config": { "Version": "1.9.0+ent" },
                    "Stats": {
                        "license": {
                            "features": if self.is_licensed { "Audit Logging, Namespaces" } else { "Audit Logging" },
                        },
                    },
                }),
            ),
            ["namespaces"] if self.is_licensed => {
                (200, json!([{ "Name": "default" }, { "Name": "team" }]))
            }
            ["agent", "services"] => (
                200,
                self.services
                    .iter()
                    .filter(|one| one["Namespace"] == namespace)
                    .map(|one| (one["ID"].as_str().unwrap(), one.clone()))
                    .collect(),
            ),
            ["agent", "checks"] => (200, json!({})),
            ["agent", "service", "register"] => {
                body["Service"] = body["Name"].take();
                body["Namespace"] = namespace.into();
                self.services.push(body);
                (200, Value::Null)
            }
            ["agent", "service", "deregister", id] => {
                self.services.retain(|one| one["ID"] != id || one["Namespace"] != namespace);
                (200, Value::Null)
            }
            _ => (500, Value::Null),
        }
    }
}

fn start() -> (Arc<Mutex<Fake>>, HttpConsul) {
    let (listener, fake) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Fake::default())));
    let (client, shared) =
        (HttpConsul::new(&listener.local_addr().unwrap().to_string()).unwrap(), fake.clone());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut reader = BufReader::new(&socket);
            let head: Vec<String> = reader
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                continue;
            };
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let (status, answer) = shared.lock().unwrap().answer(
                target,
                serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default(),
            );
            let _may_be_gone = write!(&socket, "HTTP/1.0 {status} -\r\n\r\n{answer}");
        }
    });
    (fake, client)
}

#[tokio::test]
async fn namespaces_are_asked_for_only_once_they_are_licensed() {
    let ((fake, client), mut web) = (start(), service("web"));
    let asked = |part: &str| {
        fake.lock().unwrap().requests.iter().filter(|target| target.contains(part)).count()
    };
    let sync = ConsulSync::builder(client, owner()).start();
    web.service.namespace = "team".into();
    sync.register(workload([web.clone(), service("db")])).await.unwrap();
    assert_eq!(sync.flush().await, Err(ConsulError::NoNamespaces("team".into())));
    assert_eq!(
        (asked("/namespaces"), asked("ns="), fake.lock().unwrap().services.len()),
        (0, 0, 1)
    );

    fake.lock().unwrap().is_licensed = true;
    sync.flush().await.unwrap();
    let descriptions = asked("/agent/self");
    sync.flush().await.unwrap();
    assert_eq!((asked("/register?ns=team"), asked("/agent/self")), (1, descriptions));

    web.service.namespace = "default".into();
    sync.register(workload([web])).await.unwrap();
    sync.flush().await.unwrap();
    assert_eq!(
        Vec::from_iter(
            fake.lock()
                .unwrap()
                .services
                .iter()
                .map(|one| format!("{} {}", one["ID"], one["Namespace"]))
        ),
        [r#""t-web" "default""#]
    );
}
