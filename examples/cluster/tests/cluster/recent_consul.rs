//! Envoy's way to Consul 1.14.1 and later, which cannot be had. The agent is a fake that only tells
//! its ports, and the program `consul` is a script that decides on TLS as the real one does.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::consul::gateway;
use crate::harness::*;
use crate::node_files::{events_with, is_skipped_without_root};

/// In the place of a bootstrap file it prints where Envoy would connect, how, and where it would listen.
const PROGRAM: &str = r#"#!/bin/sh
ready=127.0.0.1:8443
while [ $# -gt 0 ]; do
  case $1 in -grpc-addr) grpc=$2;; -address) ready=$2;; esac
  shift
done
how=plain
case $grpc in
  https://*) how="TLS $(cat ${CONSUL_GRPC_CACERT:-$CONSUL_CACERT} < /dev/null)";;
  unix://*) [ -z "$CONSUL_GRPC_CACERT" ] || how="TLS $(cat $CONSUL_GRPC_CACERT)";;
esac
echo ${grpc#*://} $how
echo $ready
"#;

struct Node {
    agent: Agent,
    /// The plain gRPC port that Consul tells, and that with TLS.
    ports: Arc<Mutex<[i32; 2]>>,
    settings: String,
}

fn fake_agent(ports: Arc<Mutex<[i32; 2]>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut reader = BufReader::new(&socket);
            let lines = (&mut reader).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let _may_be_gone = reader.read_exact(&mut vec![0; length.unwrap_or(0)]);
            let [plain, secure] = *ports.lock().unwrap();
            let own = json!({
                "Config": { "Version": "1.22.0" },
                "DebugConfig": { "ConnectEnabled": true, "GRPCPort": plain, "GRPCTLSPort": secure },
                "xDS": { "Ports": { "Plaintext": plain, "TLS": secure } },
            });
            let is_self = head.first().is_some_and(|line| line.contains("/v1/agent/self"));
            let answer = if is_self { own } else { json!({}) };
            let _may_be_gone = write!(&socket, "HTTP/1.0 200 OK\r\n\r\n{answer}");
        }
    });
    address
}

impl Node {
    /// Its folder has the authorities `own`, and `all/a` and `all/more/b`. Each holds only its name.
    fn start() -> Self {
        let ports = Arc::new(Mutex::new([-1, 8503]));
        let address = fake_agent(Arc::clone(&ports));
        let consul = format!("consul {{ address = {address:?}, timeout = \"5s\" }}");
        let agent = Agent::start(&[SERVER, CLIENT, &consul]);
        std::fs::create_dir_all(agent.path("all/more")).unwrap();
        for (name, text) in
            [("consul", PROGRAM), ("own", "own"), ("all/a", "a"), ("all/more/b", "b")]
        {
            std::fs::write(agent.path(name), text).unwrap();
        }
        std::fs::set_permissions(agent.path("consul"), PermissionsExt::from_mode(0o755)).unwrap();
        let settings = std::fs::read_to_string(agent.path("agent.hcl")).unwrap();
        Self { agent, ports, settings }
    }

    /// Restarts it, and runs a gateway called `name` in a network of this `mode`.
    fn run(
        &mut self,
        name: &str,
        mode: &str,
        setting: &str,
        variable: Option<(&'static str, &str)>,
    ) {
        let settings = format!("{}\nconsul {{\n{setting}\n}}", self.settings);
        std::fs::write(self.agent.path("agent.hcl"), settings).unwrap();
        let path = format!("{}:{}", self.agent.dir().display(), std::env::var("PATH").unwrap());
        self.agent.variables = vec![("PATH", path)];
        self.agent.variables.extend(variable.map(|(name, value)| (name, value.to_owned())));
        self.agent.restart();
        let job = gateway("ingress {}", IDLE, "").replacen("\"exit\"", &format!("{name:?}"), 1);
        self.agent.run(&job.replace("\"host\"", &format!("{mode:?}")));
    }

    /// The two lines of the program.
    fn bootstrap(&self, name: &str) -> (String, String) {
        let alloc = self.agent.wait_allocs(name, 1, "running");
        let file = self.agent.file(&alloc, "connect-ingress-exit/secrets/envoy_bootstrap.json");
        let (way, ready) = file.trim().split_once('\n').unwrap();
        (way.to_owned(), ready.to_owned())
    }
}

#[test]
fn envoy_speaks_tls_exactly_to_the_port_that_has_it_and_no_two_gateways_share_a_port() {
    const BOTH: [i32; 2] = [8502, 8503];
    let (mut node, mut listeners) = (Node::start(), Vec::new());
    for (number, (ports, setting, variable, wanted)) in [
        ([-1, 8503], r#"grpc_ca_file = "own""#, None, "127.0.0.1:8503 TLS own"),
        ([-1, 8503], r#"ca_path = "all""#, None, "127.0.0.1:8503 TLS a b"),
        ([-1, 8503], "", Some(("CONSUL_CAPATH", "all")), "127.0.0.1:8503 TLS a b"),
        (BOTH, "", None, "127.0.0.1:8502 plain"),
        (BOTH, "", Some(("CONSUL_GRPC_CACERT", "own")), "127.0.0.1:8503 TLS own"),
        ([8502, -1], r#"grpc_ca_file = "own""#, None, "127.0.0.1:8502 plain"),
        (
            BOTH,
            "ca_file = \"own\"\ngrpc_address = \"localhost:8503\"",
            None,
            "localhost:8503 TLS own",
        ),
        (
            BOTH,
            r#"grpc_ca_file = "own""#,
            Some(("CONSUL_GRPC_ADDR", "localhost:8502")),
            "localhost:8502 plain",
        ),
        (
            BOTH,
            r#"ca_file = "own""#,
            Some(("CONSUL_GRPC_ADDR", "https://localhost:9")),
            "localhost:9 TLS own",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        *node.ports.lock().unwrap() = ports;
        let name = format!("door-{number}");
        node.run(&name, "host", setting, variable);
        let (way, ready) = node.bootstrap(&name);
        assert_eq!(way, wanted, "{ports:?} {setting} {variable:?}");
        listeners.push(ready);
        node.agent.cli(&format!("job stop -detach {name}"));
        node.agent.wait_allocs(&name, 1, "complete");
    }
    assert!(listeners.iter().all(|address| !address.ends_with(":8443")), "{listeners:?}");
}

#[test]
fn through_a_socket_envoy_gets_an_authority_only_for_the_port_with_tls() {
    if is_skipped_without_root("a gateway has a network of its own") {
        return;
    }
    let mut node = Node::start();
    node.run("untrusting", "none", "", None);
    let allocs = || node.agent.get("job/untrusting/allocations")[0]["ID"].clone();
    let alloc = until(allocs, Value::is_string);
    events_with(&node.agent, alloc.as_str().unwrap(), "set `grpc_ca_file`");

    for (name, ports, setting, wanted) in [
        ("secure", [-1, 8503], r#"ca_path = "all""#, "TLS a b"),
        ("plain", [8502, -1], r#"grpc_ca_file = "own""#, "plain"),
    ] {
        *node.ports.lock().unwrap() = ports;
        node.run(name, "none", setting, None);
        let way = format!("../alloc/tmp/consul_grpc.sock {wanted}");
        assert_eq!(node.bootstrap(name), (way, "127.0.0.1:19101".into()));
    }
}
