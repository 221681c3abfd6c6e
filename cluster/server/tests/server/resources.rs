//! Devices, custom resources and rules between jobs, on their way into the log.

use drover_model::acl::{Capability, Policy, Rule, Scope};
use drover_model::job::{Dependency, Device, JobAffinity};
use drover_model::{Counts, DeviceGroup, Job, Node, NodePool, QuotaSpec, Secret, testing};
use drover_rpc::calls::{PutNodePool, PutPolicy, PutQuota, RegisterJob, RegisterNode, ValidateJob};
use drover_rpc::{CallError, Credential, ErrorKind};
use drover_server::Server;

use crate::harness::start;

fn licences(name: &str) -> Counts {
    Counts::from([(name.to_owned(), 2)])
}

fn gpus(ids: [&str; 2]) -> Vec<DeviceGroup> {
    vec![DeviceGroup::new("nvidia", "gpu", "T4", ids)]
}

fn node(number: u32, change: impl FnOnce(&mut Node)) -> Node {
    let mut node = testing::node(number);
    change(&mut node);
    node
}

async fn register(server: &Server, node: Node) -> Result<(), CallError> {
    let peer = server.peer().with_credential(Credential::Node(node.id, Secret::new("secret")));
    peer.call(RegisterNode::new(node.into())).await.map(drop)
}

async fn put_pool(server: &Server, name: &str, custom_resources: Counts) -> Result<(), CallError> {
    let pool = NodePool { name: name.into(), custom_resources, ..NodePool::default() };
    server.peer().call(PutNodePool::new(pool)).await.map(drop)
}

async fn warnings(server: &Server, job: Job) -> String {
    let found = server.peer().call(ValidateJob::new(job.into())).await.unwrap();
    assert!(!found.iter().any(|it| it.is_error()), "{found:?}");
    found.iter().map(|it| format!("{it}\n")).collect()
}

#[tokio::test]
async fn what_a_server_of_the_first_release_would_drop_is_refused_by_name() {
    let old = start("old", |config| config.version = "0.1.0".into()).await;
    let new = start("new", |_| {}).await;
    let mut half = Device::new("gpu");
    half.share = Some(0.5);
    let web = || testing::service_job("web");
    let db = || vec![JobAffinity::new("db")];
    for (name, job) in [
        ("`device`", web().task(|it| it.resources.devices = vec![Device::new("gpu")])),
        ("`share`", web().task(|it| it.resources.devices = vec![half.clone()])),
        ("`custom`", web().task(|it| it.resources.custom = licences("licence"))),
        ("`job_affinity`", web().group(|it| it.job_affinities = db())),
        ("`job_anti_affinity`", web().group(|it| it.job_anti_affinities = db())),
        ("`dependency`", web().with(|it| it.dependencies = vec![Dependency::on_job("db")])),
    ] {
        let call = RegisterJob::new(job.build().into());
        let refusal = old.peer().call(call.clone()).await.unwrap_err().to_string();
        assert!(refusal.contains(&format!("{name} needs version 0.2.0")), "{refusal}");
        new.peer().call(call).await.unwrap();
    }
    for (name, node) in [
        ("devices", node(1, |it| it.devices = gpus(["a", "b"]))),
        ("`custom_resources`", node(2, |it| it.custom_resources = licences("licence"))),
    ] {
        let refusal = register(&old, node.clone()).await.unwrap_err().to_string();
        assert!(refusal.contains(&format!("a node with {name} needs version")), "{refusal}");
        register(&new, node).await.unwrap();
    }
    let refusal = put_pool(&old, "cad", licences("licence")).await.unwrap_err().to_string();
    assert!(refusal.contains("a node pool with `custom_resources` needs"), "{refusal}");
    put_pool(&new, "cad", licences("licence")).await.unwrap();
    let quota = PutQuota::new(QuotaSpec::new("small", "global", Default::default()));
    let refusal = old.peer().call(quota.clone()).await.unwrap_err().to_string();
    assert!(refusal.contains("quota needs version 0.2.0"), "{refusal}");
    new.peer().call(quota).await.unwrap();
    let rules = vec![Rule::new(Scope::Quotas, [Capability::Read])];
    let policy = Policy { name: "reader".into(), ..Policy::default() }.with_rules(rules);
    let refusal = old.peer().call(PutPolicy::new(policy)).await.unwrap_err().to_string();
    assert!(refusal.contains("a policy with `quota` needs"), "{refusal}");

    old.peer().call(RegisterJob::new(web().build().into())).await.unwrap();
    register(&old, testing::node(1)).await.unwrap();
    put_pool(&old, "cad", Counts::new()).await.unwrap();
}

#[tokio::test]
async fn a_node_with_senseless_devices_or_counts_is_refused() {
    let server = start("only", |_| {}).await;
    for (node, cause) in [
        (node(1, |it| it.devices = gpus(["a", "a"])), "used twice"),
        (node(1, |it| it.custom_resources = licences("cpu")), "is built in"),
    ] {
        let refusal = register(&server, node).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Invalid);
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
    assert_eq!(server.store().snapshot().nodes(..).count(), 0);
}

#[tokio::test]
async fn a_custom_resource_that_the_jobs_pool_lacks_gets_a_warning() {
    let server = start("only", |_| {}).await;
    register(&server, node(1, |it| it.custom_resources = licences("licence"))).await.unwrap();
    put_pool(&server, "cad", licences("seat")).await.unwrap();
    let asking = |pool: &str, name: &str| {
        let job = testing::service_job("web").with(|job| job.node_pool = pool.into());
        warnings(&server, job.task(|it| it.resources.custom = licences(name)).build())
    };

    for (pool, name) in [("default", "licence"), ("cad", "seat"), ("all", "seat")] {
        assert_eq!(asking(pool, name).await, "");
    }
    assert!(asking("default", "license").await.contains("did you mean `licence`?"));
    assert!(asking("default", "seat").await.contains("has the custom resource \"seat\""));
}

#[tokio::test]
async fn a_rule_about_a_job_or_group_that_does_not_exist_gets_a_warning() {
    let server = start("only", |_| {}).await;
    let cache = testing::service_job("cache").group(|it| it.name = "redis".into()).build();
    server.peer().call(RegisterJob::new(cache.into())).await.unwrap();
    let naming = |job: &str, group: &str| {
        let mut rule = JobAffinity::new(job);
        rule.group = group.into();
        let web = testing::service_job("web").group(|it| it.name = "front".into());
        warnings(&server, web.group(|it| it.job_anti_affinities = vec![rule.clone()]).build())
    };

    for (job, group) in [("cache", ""), ("cache", "redis"), ("web", ""), ("", "front")] {
        assert_eq!(naming(job, group).await, "");
    }
    for (job, group, meant) in
        [("cahce", "", "cache"), ("cache", "reds", "redis"), ("", "frnt", "front")]
    {
        let said = naming(job, group).await;
        assert!(said.contains(&format!("did you mean `{meant}`?")), "{said}");
    }
}

#[tokio::test]
async fn a_rule_by_an_attribute_that_no_node_has_gets_a_warning() {
    let server = start("only", |_| {}).await;
    register(&server, node(1, |it| it.meta = [("rack".into(), "a".into())].into())).await.unwrap();
    let by = |attribute: &str| {
        let mut rule = JobAffinity::new("web");
        rule.attribute = attribute.into();
        let web = testing::service_job("web");
        warnings(&server, web.group(|it| it.job_anti_affinities = vec![rule.clone()]).build())
    };

    assert_eq!(by("${meta.rack}").await, "");
    assert!(by("${meta.rakc}").await.contains("did you mean `${meta.rack}`?"));
}
