use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use drover_consul_sync::{ConsulAgent, ConsulError, ConsulSync, HttpConsul, MemoryConsul, Op};
use drover_model::job::CheckType;
use drover_model::{CheckResult, CheckStatus, Secret, ServiceRegistry};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::samples::*;

/// A development agent on free loopback ports.
struct Consul {
    process: Child,
    config: String,
    port: u16,
    grpc_port: u16,
}

impl Consul {
    fn start(extra: &str) -> Self {
        Self::with_ports(extra, "")
    }

    fn with_ports(extra: &str, ports: &str) -> Self {
        let listeners = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [port, grpc_port, server, serf] = listeners.map(|one| one.local_addr().unwrap().port());
        let config = format!(
            "disable_update_check = true\n{extra}\nports {{ http = {port} grpc = {grpc_port} \
             server = {server} serf_lan = {serf} serf_wan = -1 dns = -1 {ports} }}"
        );
        Self { process: Self::spawn(&config), config, port, grpc_port }
    }

    fn spawn(config: &str) -> Child {
        let mut command = Command::new("consul");
        command.args(["agent", "-dev", "-bind", "127.0.0.1", "-hcl", config]);
        command.stdout(Stdio::null()).spawn().expect("these tests need `consul` in PATH")
    }

    fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    async fn client(&self) -> HttpConsul {
        let client = HttpConsul::new(&format!("http://127.0.0.1:{}", self.port)).unwrap();
        eventually(async || client.describe().await.is_ok()).await;
        client
    }
}

impl Drop for Consul {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn eventually(holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("it never happened");
}

async fn first_results(sync: &ConsulSync) -> Vec<CheckResult> {
    let mut results = sync.check_results("w", None).await;
    while results.iter().any(|result| result.status == CheckStatus::Pending) {
        let change = sync.check_results("w", Some(&results));
        results = tokio::time::timeout(Duration::from_secs(60), change).await.unwrap();
    }
    results
}

#[tokio::test]
async fn consul_runs_http_tcp_and_grpc_checks_and_their_results_come_back() {
    let consul = Consul::start("");
    let client = consul.client().await;
    let info = client.describe().await.unwrap();
    assert_eq!((info.datacenter.as_str(), info.grpc_port), ("dc1", Some(consul.grpc_port)));

    // Consul tests its own ports. The gRPC one has no health service, and answers so.
    let mut web = service("web");
    web.checks = vec![
        check("found", CheckType::Http, consul.port),
        check("missing", CheckType::Http, consul.port),
        check("open", CheckType::Tcp, consul.port),
        check("rpc", CheckType::Grpc, consul.grpc_port),
    ];
    web.checks[0].check.path = "/v1/agent/checks".into();
    web.checks[1].check.path = "no".into();
    let sync = ConsulSync::builder(client.clone(), owner()).start();
    sync.register(workload([web.clone()])).await.unwrap();
    let results = first_results(&sync).await;
    let statuses: Vec<_> = results.iter().map(|result| result.status.as_str()).collect();
    assert_eq!(statuses, ["success", "failure", "success", "failure"], "{results:?}");
    assert!(results[1].output.contains("404") && results[3].output.contains("Unimplemented"));

    web.checks = vec![idle_check("open", consul.port)];
    sync.register(workload([web])).await.unwrap();
    sync.flush().await.unwrap();
    assert_eq!(sync.check_results("w", None).await[0].status, CheckStatus::Pending);

    sync.deregister("w").await.unwrap();
    sync.flush().await.unwrap();
    assert_eq!(found(&client).await, Default::default());
}

#[tokio::test]
async fn a_check_fails_on_an_agent_that_discards_output() {
    let consul = Consul::start("discard_check_output = true");
    let mut web = service("web");
    web.checks = vec![check("missing", CheckType::Http, consul.port)];
    web.checks[0].check.path = "/v1/none".into();
    web.checks[0].check.timeout = drover_model::Period::from_secs(1);
    let sync = ConsulSync::builder(consul.client().await, owner()).start();
    sync.register(workload([web])).await.unwrap();
    let results = first_results(&sync).await;
    assert_eq!((results[0].status, results[0].output.as_str()), (CheckStatus::Critical, ""));
}

#[tokio::test]
async fn the_real_agent_settles_after_one_sync_and_the_twin_holds_the_same() {
    let consul = Consul::start("");
    let (real, twin) = (consul.client().await, MemoryConsul::default());
    let mut runner = TestRunner::deterministic();
    for _ in 0..100 {
        let wanted = wanted(&any_services(consul.port).new_tree(&mut runner).unwrap().current());
        assert_eq!(sync_once(&real, &wanted).await, sync_once(&twin, &wanted).await);
        let (mut held, mut twins) = (found(&real).await, found(&twin).await);
        // Consul spells out a proxy's empty settings, and runs a sidecar's checks at once.
        for found in [&mut held, &mut twins] {
            found.services.values_mut().for_each(|service| drop_empty(&mut service.proxy));
            found
                .checks
                .iter_mut()
                .filter(|(id, _)| id.contains("-sidecar-proxy:"))
                .for_each(|(_, check)| (check.status, check.output) = Default::default());
        }
        assert_eq!(held, twins);
        assert_eq!(sync_once(&real, &wanted).await, [""; 0]);
    }
}

#[tokio::test]
async fn services_return_to_an_agent_that_has_lost_them_except_one_that_it_refuses() {
    let mut consul = Consul::start("");
    let client = consul.client().await;
    let sync =
        ConsulSync::builder(client.clone(), owner()).repair_interval(Duration::from_millis(50));
    let (sync, mut bad) = (sync.start(), service("bad"));
    bad.service.meta.insert("consul-x".into(), "1".into());
    sync.register(workload([bad, service("web")])).await.unwrap();
    assert!(sync.flush().await.unwrap_err().to_string().contains("refused to register t-bad"));

    consul.kill();
    assert!(sync.flush().await.unwrap_err().is_outage());
    consul.process = Consul::spawn(&consul.config);
    eventually(async || client.services().await.is_ok_and(|all| all.keys().eq(["t-web"]))).await;
}

#[tokio::test]
async fn a_token_opens_an_agent_on_a_unix_socket() {
    let dir = tempfile::tempdir().unwrap();
    let address = format!("unix://{}/http", dir.path().display());
    let acl = "acl { enabled = true default_policy = \"deny\" tokens { master = \"root\" } }";
    let config = format!("addresses {{ http = {address:?} }}\nprimary_datacenter = \"dc1\"\n{acl}");
    let _consul = Consul::start(&config);
    let anonymous = HttpConsul::new(&address).unwrap();
    let trusted = anonymous.clone().token(Secret::new("root"));
    eventually(async || trusted.describe().await.is_ok()).await;

    let outcome = async |client: &HttpConsul| {
        let sync = ConsulSync::builder(client.clone(), owner()).start();
        sync.register(workload([service("web")])).await.unwrap();
        sync.flush().await
    };
    assert!(matches!(outcome(&anonymous).await, Err(ConsulError::Refused { status: 403, .. })));
    assert_eq!(outcome(&trusted).await, Ok(()));
    assert_eq!(ids(&trusted).await, ["t-web"]);
    assert_eq!(trusted.apply(&Op::deregister("t-absent")).await, Ok(()));
}

#[tokio::test]
async fn a_strangers_service_with_an_impossible_port_does_not_stop_the_sync() {
    let consul = Consul::start("services { name = \"odd\" port = 70000 }");
    let sync = ConsulSync::builder(consul.client().await, owner()).start();
    sync.register(workload([service("web")])).await.unwrap();
    assert_eq!(sync.flush().await, Ok(()));
    assert_eq!(ids(&consul.client().await).await, ["odd", "t-web"]);
}

#[tokio::test]
async fn a_login_waits_for_an_agent_without_servers() {
    let acl = "primary_datacenter = \"dc1\"\nacl { enabled = true }";
    let (dir, hasty) =
        (tempfile::tempdir().unwrap(), "performance { rpc_hold_timeout = \"10ms\" }");
    let consul =
        Consul::start(&format!("server = false\ndata_dir = {:?}\n{hasty}\n{acl}", dir.path()));
    let client = HttpConsul::new(&format!("127.0.0.1:{}", consul.port)).unwrap();
    let login = async || client.login("method", &Secret::new("jwt"), "").await.unwrap_err();
    eventually(async || matches!(login().await, ConsulError::Refused { .. })).await;
    assert!(login().await.is_outage(), "{}", login().await);
}

#[tokio::test]
async fn an_agent_that_asks_for_a_certificate_is_reached_over_tls() {
    let (dir, own) = (
        tempfile::tempdir().unwrap(),
        rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap(),
    );
    let (chain, key, port) = (
        dir.path().join("cert"),
        dir.path().join("key"),
        TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
    );
    std::fs::write(&chain, own.cert.pem()).unwrap();
    std::fs::write(&key, own.signing_key.serialize_pem()).unwrap();
    let _consul = Consul::with_ports(
        &format!(
            "ca_file = {chain:?} cert_file = {chain:?} key_file = {key:?} verify_incoming_https = true"
        ),
        &format!("https = {port}"),
    );
    let client = |tls: &drover_model::ClientTls| {
        HttpConsul::new(&format!("127.0.0.1:{port}")).unwrap().tls(tls.clone())
    };
    let mut tls = drover_model::ClientTls::default();
    tls.ca_files = vec![chain.clone()];
    tls.identity = Some((chain, key));
    eventually(async || client(&tls).describe().await.is_ok()).await;
    tls.identity = None;
    assert!(client(&tls).describe().await.unwrap_err().is_outage());
}

#[test]
fn an_unusable_address_is_refused() {
    for address in ["", "consul", "host:port", "ftp://127.0.0.1:8501", "unix://relative"] {
        assert!(HttpConsul::new(address).is_err(), "{address}");
    }
}

fn drop_empty(value: &mut serde_json::Value) {
    value.as_array_mut().into_iter().flatten().for_each(drop_empty);
    if let Some(fields) = value.as_object_mut() {
        fields.values_mut().for_each(drop_empty);
        fields.retain(|name, field| *field != serde_json::json!({}) && name != "ParsedFromCheck");
    }
}
