//! Planning within quotas, for jobs and for an embedder's own work.

use std::time::SystemTime;

use drover_model::job::{Device, JobType};
use drover_model::testing::{self, JobBuilder, service_job};
use drover_model::{NamespaceRecord, QuotaDevice, QuotaResources, QuotaSpec, SchedulerConfig};
use drover_scheduler::engine::{EngineError, Status};
use drover_scheduler::{Engine, Request, Resource};

use crate::world::{World, gpus, key, licensed, needing};

fn allow(world: &mut World, allowed: QuotaResources) {
    world.state.put_quota(QuotaSpec::new("small", "global", allowed));
}

fn memory(memory_mb: i64) -> QuotaResources {
    QuotaResources { memory_mb, ..QuotaResources::default() }
}

fn attach(world: &mut World, name: &str, quota: &str) {
    let record = NamespaceRecord { name: name.into(), quota: quota.into(), ..Default::default() };
    world.state.put_namespace(record);
}

fn limited(nodes: u32, allowed: QuotaResources) -> World {
    let mut world = World::of(nodes);
    allow(&mut world, allowed);
    attach(&mut world, "default", "small");
    world
}

fn taking(name: &str, count: u32, memory_mb: u32) -> JobBuilder {
    service_job(name).count(count).resources(100, memory_mb).without_deployments()
}

#[test]
fn as_many_are_placed_as_fit_and_the_rest_once_the_quota_is_raised_or_taken_off() {
    let mut world = limited(2, memory(2500));
    world.run(taking("web", 4, 1000));
    assert_eq!(world.live("web").len(), 2);
    let said = world.explain("web").to_string();
    let lines = "2 of 4 cannot be placed\n  quota \"small\": memory exhausted (3000 needed > 2500 limit)\n  It would fit with memory = 625.";
    assert!(said.contains(lines), "{said}");

    allow(&mut world, memory(3000));
    world.wake();
    assert_eq!(world.live("web").len(), 3);
    attach(&mut world, "default", "");
    world.wake();
    assert_eq!(world.live("web").len(), 4);
}

#[test]
fn an_end_in_another_namespace_of_the_quota_wakes_a_job_and_one_outside_does_not() {
    let mut world = limited(2, memory(1000));
    attach(&mut world, "lab", "small");
    let within =
        |namespace: &str| taking("other", 1, 1000).with(|job| job.namespace = namespace.into());
    world.run(within("lab"));
    world.run(within("free"));
    world.run(taking("web", 1, 1000));
    world.wake();
    world.run(within("free").count(0));
    assert_eq!((world.wake(), world.live("web").len()), (vec![], 0));
    world.run(within("lab").count(0));
    assert_eq!((world.wake(), world.live("web").len()), (vec!["web".into()], 1));
}

#[test]
fn a_plan_in_flight_counts_once_until_it_is_committed_or_dropped() {
    let mut world = limited(2, memory(2000));
    let evals = ["a", "b", "c"].map(|name| world.state.register(taking(name, 1, 1000).build()));
    let plan = |world: &mut World, at: usize| {
        world.catch_up();
        world.scheduler.plan(&world.state, &evals[at], world.now, &mut world.rng)
    };
    let first = plan(&mut world, 0);
    world.state.apply(first);
    let second = plan(&mut world, 1);
    assert_eq!((second.placements.len(), plan(&mut world, 2).placements.len()), (1, 0));
    drop(second);
    assert_eq!((world.wake(), world.live("c").len()), (vec!["c".into()], 1));
}

#[test]
fn an_update_goes_through_under_a_lowered_quota_unless_it_takes_more() {
    let mut world = limited(2, memory(2000));
    world.run(taking("web", 2, 1000));
    allow(&mut world, memory(100));
    world.run(taking("web", 2, 1000).env("A", "b"));
    assert_eq!(world.versions("web"), [1, 1]);
    world.run(taking("web", 2, 1001));
    assert_eq!(world.versions("web"), [1, 1]);
}

#[test]
fn a_rolling_update_to_fewer_and_larger_copies_uses_the_quota_of_those_that_go() {
    let mut world = limited(2, memory(2000));
    world.run(service_job("web").count(2).resources(100, 1000));
    world.start("web");
    world.run(service_job("web").count(1).resources(100, 2000));
    assert_eq!(world.versions("web"), [1]);
}

#[test]
fn nothing_is_evicted_for_a_quota() {
    let mut world = limited(1, memory(6000));
    let mut config = SchedulerConfig::default();
    config.preemption.service = true;
    world.scheduler.set_config(config);
    world.run(taking("low", 1, 6000).with(|job| job.priority = 10));
    world.run(taking("high", 1, 6000).with(|job| job.priority = 90));
    assert_eq!([world.live("low").len(), world.live("high").len()], [1, 0]);
}

#[test]
fn a_system_job_gets_as_many_nodes_as_its_quota_allows() {
    let mut world = limited(3, memory(2000));
    world.run(testing::job("agent", JobType::System).resources(100, 1000));
    let said = world.explain("agent").to_string();
    assert!(said.contains("1 of 3 cannot be placed"), "{said}");
}

#[test]
fn each_dimension_is_counted() {
    let none = QuotaResources::default;
    let cards = |name: &str, count| QuotaResources {
        devices: vec![QuotaDevice { name: name.into(), count }],
        ..none()
    };
    let bursting =
        |most| taking("job", 1, 100).task(move |task| task.resources.memory_max_mb = most);
    let pinned = service_job("job").task(|it| (it.resources.cores, it.resources.cpu_mhz) = (1, 0));
    for (allowed, job, placed) in [
        (QuotaResources { cpu_mhz: 250, ..none() }, taking("job", 1, 10), 2),
        (QuotaResources { cores: -1, ..none() }, pinned, 0),
        (QuotaResources { memory_max_mb: 900, ..none() }, bursting(300), 3),
        (QuotaResources { memory_max_mb: 900, ..none() }, bursting(-1), 0),
        (
            QuotaResources { custom: [("licence".into(), 5)].into(), ..none() },
            licensed("job", 2),
            2,
        ),
        (cards("acme/gpu/t4", 1), needing("job", &[gpus(0.25)]), 4),
        (cards("gpu", 0), needing("job", &[Device::new("acme/gpu")]), 0),
        (cards("acme/gpu/a100", 0), needing("job", &[Device::new("acme/gpu/t4")]), 6),
    ] {
        let mut world = limited(1, allowed.clone());
        world.plug(1, "t4", 8);
        world.license(1, Some(100));
        let failures = world.run(job.count(6)).failures;
        assert_eq!(world.live("job").len(), placed, "{allowed:?}");
        assert!(failures.values().all(|failure| failure.quota == "small"), "{failures:?}");
    }
}

#[test]
fn no_nodes_are_advised_for_what_a_quota_keeps_back() {
    let mut world = limited(1, memory(12_000));
    world.run(taking("web", 5, 6000));
    world.catch_up();
    let World { state, scheduler, now, rng } = &mut world;
    let pool = scheduler.explain_pool(state, "default", &[key("web")], *now, rng);
    assert_eq!((pool.unplaced, pool.advice[0].add, pool.advice[0].unplaced), (4, 1, 3));
}

#[test]
fn an_engine_keeps_to_its_quotas_over_nodes_rounds_and_a_restart() {
    const GPU: Resource = Resource::device("gpu");
    let now = SystemTime::UNIX_EPOCH;
    let mut farm = Engine::<u8, u8>::builder().build();
    farm.add_node("one", 1, [GPU.of(4)]).unwrap();
    let halves = || Request::new([GPU.share(0.5)]).count(2).quota("lab");
    assert_eq!(farm.submit("a", 0, halves()), Err(EngineError::UnknownQuota("lab".into())));
    farm.set_quota("lab", [GPU.of(1)]).unwrap();
    farm.submit("a", 0, halves()).unwrap();
    farm.submit("b", 0, halves()).unwrap();
    drop(farm.schedule(now));
    assert_eq!(farm.quota_usage("lab", &GPU), Some(0.0));
    let first = farm.schedule(now).commit();
    assert_eq!((first.len(), farm.explain("b").status), (2, Status::OverQuota));
    assert_eq!(farm.nodes_needed(|_| 2, [GPU.of(4)]).nodes, 0);

    let saved = serde_json::to_string(&farm.save()).unwrap();
    let mut farm = Engine::<u8, u8>::builder().load(serde_json::from_str(&saved).unwrap()).unwrap();
    assert!(farm.schedule(now).commit().is_empty());
    farm.finish(first[0].id()).unwrap();
    assert_eq!(farm.schedule(now).commit().len(), 1);
    assert_eq!(farm.remove_quota("lab"), Err(EngineError::QuotaInUse("lab".into())));
    farm.set_quota("lab", [GPU.of(2)]).unwrap();
    assert_eq!(farm.schedule(now).commit().len(), 1);
}
