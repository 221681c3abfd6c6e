//! Services for tests, written out and generated.

use drover_consul_sync::{ConsulAgent, Found, Op, Owner, Wanted, diff};
use drover_model::job::{CheckType, Weights};
use drover_model::{CheckInstance, Period, ServiceInstance, Workload};
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

pub(crate) fn owner() -> Owner {
    Owner::new("me", "t-").source("tests")
}

pub(crate) fn service(name: &str) -> ServiceInstance {
    let mut instance = ServiceInstance::default();
    instance.id = format!("t-{name}");
    instance.service.name = name.into();
    instance.address = "127.0.0.1".into();
    instance.port = 80;
    instance
}

pub(crate) fn check(name: &str, kind: CheckType, port: u16) -> CheckInstance {
    let mut instance = CheckInstance {
        id: format!("t-{name}"),
        address: "127.0.0.1".into(),
        port,
        ..CheckInstance::default()
    };
    let check = &mut instance.check;
    check.name = name.into();
    check.kind = Some(kind);
    check.interval = Period::from_secs(1);
    check.timeout = Period::from_secs(5);
    instance
}

/// A check that Consul will not run while a test lasts.
pub(crate) fn idle_check(name: &str, port: u16) -> CheckInstance {
    let mut instance = check(name, CheckType::Tcp, port);
    instance.check.interval = Period::from_secs(1_000_000_000);
    instance
}

pub(crate) fn workload(services: impl Into<Vec<ServiceInstance>>) -> Workload {
    Workload { id: "w".into(), services: services.into(), ..Workload::default() }
}

pub(crate) fn wanted(services: &[ServiceInstance]) -> Wanted {
    let mut wanted = Wanted::default();
    let all = services.iter().flat_map(|one| owner().registrations(one).unwrap());
    wanted.services = all.map(|one| (one.service.id.clone(), one)).collect();
    wanted
}

pub(crate) async fn found(agent: &impl ConsulAgent) -> Found {
    Found::new(agent.services().await.unwrap(), agent.checks().await.unwrap())
}

pub(crate) async fn ids(agent: &impl ConsulAgent) -> Vec<String> {
    agent.services().await.unwrap().into_keys().collect()
}

/// Syncs once, and returns each write with its reason.
pub(crate) async fn sync_once(agent: &impl ConsulAgent, wanted: &Wanted) -> Vec<String> {
    let mut writes = Vec::new();
    for (op, reason) in diff(wanted, &found(agent).await, &owner()) {
        agent.apply(&op).await.unwrap();
        writes.push(format!("{op}: {reason}"));
    }
    writes
}

/// Writes a service as somebody else would: with the mark of `owner`, or with none.
pub(crate) async fn plant(agent: &impl ConsulAgent, one: &ServiceInstance, owner: Option<Owner>) {
    let marked = owner.map(|owner| owner.registrations(one).unwrap().remove(0));
    let (service, checks) = marked.map_or((one.into(), vec![]), |one| (one.service, one.checks));
    agent.apply(&Op::register(service, checks)).await.unwrap();
}

/// Few values, so that two draws often share some. Checks test `port`, and move between services.
pub(crate) fn any_services(port: u16) -> impl Strategy<Value = Vec<ServiceInstance>> {
    let word = || select(vec!["a", "b"]).prop_map(String::from);
    let address = |texts: Vec<&'static str>| select(texts).prop_map(String::from);
    let tagged = btree_map(
        address(vec!["lan_ipv4", "wan_ipv6", "public"]),
        address(vec!["127.0.0.2", "127.0.0.2:81", "::1", "[::1]:81"]),
        0..2,
    );
    // Consul refuses an address of the other family.
    let tagged = tagged.prop_map(|mut tagged| {
        tagged.retain(|name, address| {
            name == "public" || name.ends_with('6') == address.contains("::")
        });
        tagged
    });
    let place = (address(vec!["", "127.0.0.1", "::1", "localhost"]), 0..2_u16, tagged);
    let labels = (word(), vec(word(), 0..3), btree_map(word(), word(), 0..2), any::<bool>());
    let one = (
        place,
        labels,
        prop::option::of(1..3_u32),
        btree_set(0..3_u8, 0..3),
        prop::option::of(any_connect()),
    );
    btree_map(select(vec!["x", "y", "z/ ?"]), one, 0..=3).prop_map(move |drawn| {
        let mut taken = std::collections::BTreeSet::new();
        let services = drawn.into_iter().map(|(id, (place, labels, weight, checks, connect))| {
            let mut one = service(id);
            let block = &mut one.service;
            (one.address, one.port, block.tagged_addresses) = place;
            (block.name, block.tags, block.meta, block.enable_tag_override) = labels;
            if let Some(weight) = weight {
                block.weights.insert(Weights::default()).passing = weight;
            }
            // A proxy's service needs a port.
            block.connect = connect.filter(|_| one.port > 0).map(Box::new);
            one.ports = vec![
                serde_json::from_value(json!({ "l": "mesh", "v": port, "a": "127.0.0.1" }))
                    .unwrap(),
            ];
            let checks = checks.into_iter().filter(|&number| taken.insert(number));
            one.checks = checks.map(|number| idle_check(&format!("c{number}"), port)).collect();
            one
        });
        services.collect()
    })
}

fn any_connect() -> impl Strategy<Value = drover_model::job::Connect> {
    let config = || {
        btree_map(select(vec!["a", "b"]), select(vec![json!(false), json!(1), json!("x")]), 0..2)
    };
    let upstreams =
        btree_map(select(vec!["db", "cache"]), (1..3_u16, config()), 0..=2).prop_map(|all| {
            Vec::from_iter(all.into_iter().map(|(name, (port, config))| {
                json!({
                    "DestinationName": name, "LocalBindPort": port + 10 * name.len() as u16,
                    "Config": config,
                })
            }))
        });
    let paths = vec(
        select(vec!["/a", "/b"])
            .prop_map(|path| json!({ "Path": path, "LocalPathPort": 80, "ListenerPort": "mesh" })),
        0..2,
    );
    let sidecar = (vec(select(vec!["a", "b"]), 0..2), upstreams, paths, config(), any::<bool>()).prop_map(|(tags, upstreams, paths, config, is_unchecked)| {
        json!({
            "SidecarService": {
                "Port": "mesh", "Tags": tags, "DisableDefaultTCPCheck": is_unchecked,
                "Proxy": { "Upstreams": upstreams, "Expose": { "Paths": paths }, "Config": config },
            },
        })
    });
    let gateway = config().prop_map(
        |config| json!({ "Gateway": { "Terminating": {}, "Proxy": { "Config": config } } }),
    );
    prop_oneof![1 => Just(json!({ "Native": true })), 1 => gateway, 6 => sidecar]
        .prop_map(|json| serde_json::from_value(json).unwrap())
}
