//! What Consul 1.15 and later do and the real 1.8 cannot show, against the in-memory agent.

use std::time::Duration;

use drover_consul_sync::{ConsulAgent, ConsulSync, MemoryConsul, Op, Owner, Service};
use drover_model::job::CheckType;
use drover_model::{CheckStatus, ServiceInstance, ServiceRegistry};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::samples::*;

fn meshed(name: &str, connect: Value) -> ServiceInstance {
    let mut instance = service(name);
    instance.service.connect = serde_json::from_value(connect).unwrap();
    instance.ports =
        serde_json::from_value(json!([{ "l": "mesh", "v": 81, "a": "127.0.0.1" }])).unwrap();
    instance
}

fn sidecar(upstreams: Value) -> ServiceInstance {
    meshed(
        "web",
        json!({ "SidecarService": { "Port": "mesh", "Proxy": { "Upstreams": upstreams } } }),
    )
}

fn gateway(name: &str) -> ServiceInstance {
    let proxy = json!({ "EnvoyGatewayBindTaggedAddresses": true });
    meshed(name, json!({ "Gateway": { "Mesh": {}, "Proxy": proxy } }))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn what_the_servers_add_is_no_reason_to_write(services in any_services(1)) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async {
            let consul = MemoryConsul::recent();
            sync_once(&consul, &wanted(&services)).await;
            assert_eq!(sync_once(&consul, &wanted(&services)).await, [""; 0]);
        });
    }
}

#[tokio::test]
async fn central_settings_for_upstreams_are_no_difference_and_a_removed_upstream_is_one() {
    let consul = MemoryConsul::default();
    consul.set_upstream_defaults("*", json!({ "protocol": "http" }));
    consul.set_upstream_defaults("db", json!({ "connect_timeout_ms": 5 }));
    let config = json!({ "connect_timeout_ms": 0, "mesh_gateway": { "mode": "local" } });
    let db = json!({ "DestinationName": "db", "LocalBindPort": 1, "Config": config });
    let cache = json!({ "DestinationName": "cache", "LocalBindSocketPath": "/cache" });

    let both = wanted(&[sidecar(json!([db, cache]))]);
    sync_once(&consul, &both).await;
    assert_eq!(sync_once(&consul, &both).await, [""; 0]);
    let one = wanted(&[sidecar(json!([cache]))]);
    assert_eq!(sync_once(&consul, &one).await.len(), 1);
    assert_eq!(sync_once(&consul, &one).await, [""; 0]);
}

#[tokio::test]
async fn a_gateway_listens_on_no_mark_and_still_has_one_owner() {
    let (consul, mut by_kind) = (MemoryConsul::recent(), service("api"));
    by_kind.service.kind = "api-gateway".into();
    plant(&consul, &gateway("theirs"), Some(Owner::new("rival", "t-"))).await;
    sync_once(&consul, &wanted(&[gateway("border"), by_kind])).await;
    assert!(consul.bound_tagged_addresses("t-border").keys().eq(["lan_ipv4", "wan_ipv4"]));
    // The central settings can have any gateway bind them.
    let services = consul.services().await.unwrap();
    assert!(services["t-api"].tagged_addresses.keys().eq(["lan_ipv4", "wan_ipv4"]));

    sync_once(&consul, &wanted(&[])).await;
    assert_eq!(ids(&consul).await, ["t-theirs"]);
}

#[tokio::test]
async fn a_gateway_that_the_first_release_marked_is_mended_or_removed_by_its_owner_alone() {
    let consul = MemoryConsul::recent();
    for (name, owner) in [("kept", "me"), ("left", "me"), ("theirs", "rival")] {
        let earlier: Service = serde_json::from_value(json!({
            "ID": format!("t-{name}"), "Service": name, "Kind": "mesh-gateway",
            "Address": "127.0.0.1", "Port": 80, "Meta": { "external-source": "tests" },
            "Proxy": { "Config": {
                "connect_timeout_ms": 5000, "envoy_gateway_bind_tagged_addresses": true,
            } },
            "TaggedAddresses": {
                "drover_owner": { "Address": owner }, "drover_proxy": { "Address": "0badf00d" },
            },
        }))
        .unwrap();
        consul.apply(&Op::register(earlier, vec![])).await.unwrap();
    }
    let wanted = wanted(&[gateway("kept")]);
    sync_once(&consul, &wanted).await;
    assert_eq!(ids(&consul).await, ["t-kept", "t-theirs"]);
    assert!(consul.bound_tagged_addresses("t-kept").keys().eq(["lan_ipv4", "wan_ipv4"]));
    assert_eq!(sync_once(&consul, &wanted).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_check_without_output_is_pending_only_until_it_must_have_run() {
    let (consul, mut web) = (MemoryConsul::recent(), service("web"));
    consul.discard_check_output();
    // Each runs every second, for up to five.
    web.checks = vec![check("never", CheckType::Tcp, 1), check("once", CheckType::Tcp, 1)];
    let sync = ConsulSync::builder(consul.clone(), owner()).start();
    let statuses = async || {
        sync.flush().await.unwrap();
        Vec::from_iter(sync.check_results("w", None).await.iter().map(|result| result.status))
    };
    sync.register(workload([web.clone()])).await.unwrap();
    assert_eq!(statuses().await, [CheckStatus::Pending; 2]);

    consul.set_status("t-once", "passing");
    assert_eq!(statuses().await, [CheckStatus::Pending, CheckStatus::Passing]);
    consul.set_status("t-once", "critical");
    sleep(Duration::from_secs(5)).await;
    assert_eq!(statuses().await, [CheckStatus::Pending, CheckStatus::Critical]);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(statuses().await, [CheckStatus::Critical; 2]);

    // Both begin anew when their task restarts, and when Consul has lost them.
    sync.deregister("w").await.unwrap();
    sync.register(workload([web])).await.unwrap();
    assert_eq!(statuses().await, [CheckStatus::Pending; 2]);
    sleep(Duration::from_secs(7)).await;
    consul.apply(&Op::deregister("t-web")).await.unwrap();
    assert_eq!(statuses().await, [CheckStatus::Pending; 2]);
}
