//! What a registry is told of a service in Consul. The values are those of the real Nomad.

use drover_alloc_runner::workloads;
use drover_model::ServiceInstance;
use drover_model::job::Provider;
use serde_json::{Value, json};

use crate::machine::*;

async fn resolved(block: Value) -> ServiceInstance {
    let job = batch("true").group(|group| {
        group.services = vec![serde_json::from_value(block.clone()).unwrap()];
    });
    let (machine, mut alloc) = (Machine::new(), job.alloc(ID));
    alloc.ports =
        serde_json::from_value(json!([{ "l": "mesh", "v": 81, "a": "127.0.0.9" }])).unwrap();
    let runner = machine.builder().build().unwrap().run(alloc);
    soon(runner.wait()).await;
    workloads(runner.context(), None).unwrap().remove(&Provider::Consul).unwrap().services.remove(0)
}

#[tokio::test]
async fn a_port_that_is_a_number_leaves_the_address_to_consul() {
    let instance = resolved(json!({ "Name": "web", "PortLabel": "8080" })).await;
    assert_eq!((instance.address.as_str(), instance.port), ("", 8080));
}

#[tokio::test]
async fn a_sidecar_labels_its_metrics_and_lends_its_address_to_a_service_without_a_port() {
    let proxy = json!({ "Config": { "envoy_stats_tags": ["nomad.group=own"] } });
    let connect = json!({ "SidecarService": { "Port": "mesh", "Proxy": proxy } });
    let instance = resolved(json!({ "Name": "web", "Connect": connect })).await;
    assert_eq!((instance.address.as_str(), instance.port), ("127.0.0.9", 0));
    let proxy = instance.service.connect.unwrap().sidecar_service.unwrap().proxy.unwrap();
    assert_eq!(
        proxy.config["envoy_stats_tags"],
        json!([
            "nomad.group=own",
            format!("nomad.alloc_id={ID}"),
            "nomad.job=job",
            "nomad.namespace=default"
        ])
    );
}
