//! Running beside another job, or away from it.

use drover_model::job::JobAffinity;
use drover_model::testing::{JobBuilder, service_job};

use crate::world::World;

/// Nodes 1 and 2 are in one rack, 3 and 4 in another, and 5 is in none.
fn racks() -> World {
    let mut world = World::of(5);
    for (number, rack) in [(1, "a"), (2, "a"), (3, "b"), (4, "b")] {
        world.change_node(number, |node| node.meta = [("rack".into(), rack.into())].into());
    }
    world
}

fn on(node: u32, job: JobBuilder) -> JobBuilder {
    let name = format!("node-{node}");
    let rule = drover_model::job::Constraint::new("${node.unique.name}", Default::default(), name);
    job.with(|job| job.constraints.push(rule))
}

fn rule(job: &str, by_rack: bool, weight: Option<u8>) -> JobAffinity {
    let mut rule = JobAffinity::new(job);
    rule.attribute = if by_rack { "${meta.rack}" } else { "" }.into();
    rule.weight = weight;
    rule
}

fn beside(job: &str, rule: JobAffinity) -> JobBuilder {
    service_job(job).group(|group| group.job_affinities.push(rule.clone()))
}

fn apart(job: &str, rule: JobAffinity) -> JobBuilder {
    service_job(job).group(|group| group.job_anti_affinities.push(rule.clone()))
}

fn used(world: &World, job: &str) -> Vec<u32> {
    let mut nodes = world.nodes(job);
    nodes.dedup();
    nodes
}

#[test]
fn a_hard_anti_affinity_holds_whichever_job_comes_first() {
    for (by_rack, home, expected) in
        [(false, 1, &[2, 3, 4, 5][..]), (true, 1, &[3, 4, 5]), (true, 5, &[1, 2, 3, 4])]
    {
        let mut world = racks();
        world.run(on(home, service_job("loud")));
        world.run(apart("shy", rule("loud", by_rack, None)).count(10));
        assert_eq!(used(&world, "shy"), expected);

        let mut world = racks();
        // This leaves a ranking for the shape, which the shunned job must not share.
        world.run(service_job("other").count(10));
        world.run(on(home, apart("shy", rule("loud", by_rack, None))));
        world.run(service_job("loud").count(10));
        assert_eq!(used(&world, "loud"), expected);
    }
}

#[test]
fn a_shunned_job_is_woken_when_the_one_in_its_rack_ends() {
    let mut world = racks();
    world.run(on(1, apart("shy", rule("loud", true, None))));
    world.run(on(2, service_job("loud")));
    let said = world.explain("loud").to_string();
    assert!(said.contains("the job_anti_affinity by ${meta.rack} of job \"shy\""), "{said}");
    world.stop("shy");
    world.wake();
    assert_eq!(world.nodes("loud"), [2]);
}

#[test]
fn a_hard_affinity_waits_for_the_other_job() {
    for (by_rack, home, expected) in [(false, 3, &[3][..]), (true, 3, &[3, 4]), (true, 5, &[5])] {
        let mut world = racks();
        world.run(beside("reader", rule("cache", by_rack, None)).count(4));
        assert!(world.explain("reader").to_string().contains("job_affinity to job \"cache\""));
        world.run(service_job("unrelated"));
        assert_eq!(world.wake(), [""; 0]);
        world.run(on(home, service_job("cache")));
        world.wake();
        assert_eq!(used(&world, "reader"), expected);
    }
}

#[test]
fn a_rule_covers_a_jobs_children_and_its_named_group_in_one_namespace() {
    let mut narrow = rule("etl", false, None);
    narrow.group = "web".into();
    let mut world = racks();
    world.run(on(1, service_job("etl/1").with(|job| job.parent_id = "etl".into())));
    world.run(on(2, service_job("etl").group(|group| group.name = "other".into())));
    world.run(on(3, service_job("etl").with(|job| job.namespace = "other".into())));
    world.run(apart("shy", narrow).count(10));
    assert_eq!(used(&world, "shy"), [2, 3, 4, 5]);
}

#[test]
fn a_weight_makes_it_a_preference() {
    let mut world = racks();
    world.run(on(3, service_job("db").resources(3000, 6000)));
    world.run(apart("shy", rule("db", true, Some(50))));
    assert!(![3, 4].contains(&world.nodes("shy")[0]));
    world.run(on(4, apart("forced", rule("db", true, Some(100)))));
    assert_eq!(world.nodes("forced"), [4]);
    world.run(beside("fond", rule("shy", false, Some(100))).count(3));
    assert_eq!(used(&world, "fond"), world.nodes("shy"));
    world.run(beside("lonely", rule("nobody", false, Some(100))));
    assert_eq!(world.live("lonely").len(), 1);
}

#[test]
fn a_group_can_gather_or_scatter_its_own_copies() {
    let mut world = racks();
    world.run(apart("scattered", rule("scattered", true, None)).count(5));
    assert_eq!(world.live("scattered").len(), 3);
    world.run(beside("gathered", rule("gathered", true, None)).count(6));
    assert!([vec![1, 2], vec![3, 4]].contains(&used(&world, "gathered")));
    world.run(beside("together", rule("together", false, None)).count(6));
    assert_eq!((world.live("together").len(), used(&world, "together").len()), (6, 1));
}

#[test]
fn a_group_follows_a_later_one_of_its_job_in_the_same_plan() {
    let mut own = rule("", false, None);
    own.group = "db".into();
    let mut world = racks();
    let eval = world.run(service_job("shop").with(|job| {
        job.groups.push(job.groups[0].clone());
        job.groups[1].name = "db".into();
        job.groups[0].count = 3;
        job.groups[0].job_affinities.push(own);
    }));
    assert_eq!((eval.failures.len(), used(&world, "shop").len()), (0, 1));
}

#[test]
fn a_new_hard_rule_moves_what_breaks_it() {
    let mut world = World::of(2);
    world.run(service_job("loud"));
    world.run(service_job("shy").without_deployments());
    assert_eq!(world.nodes("shy"), world.nodes("loud"));
    world.run(apart("shy", rule("loud", false, None)).without_deployments());
    assert_ne!(world.nodes("shy"), world.nodes("loud"));
}

#[test]
fn what_a_job_must_run_beside_is_not_evicted_for_it() {
    let mut world = World::of(1);
    let mut config = drover_model::SchedulerConfig::default();
    config.preemption.service = true;
    world.scheduler.set_config(config);
    world.run(service_job("cache").resources(100, 3000).with(|job| job.priority = 10));
    world.run(service_job("filler").resources(100, 3000).with(|job| job.priority = 20));
    world.run(beside("reader", rule("cache", false, None)).resources(100, 3000));
    assert_eq!(["cache", "filler", "reader"].map(|job| world.live(job).len()), [1, 0, 1]);
}

#[test]
fn a_group_that_gathers_on_one_node_takes_one_that_holds_it_all() {
    let mut world = World::of(2);
    world.change_node(2, |node| node.capacity.cpu_mhz = 16_000);
    world.run(on(1, service_job("small")));
    world.run(beside("all", rule("all", false, None)).resources(1200, 128).count(4));
    assert_eq!(world.nodes("all"), [2; 4]);
}

#[test]
fn an_update_stays_where_other_jobs_need_it() {
    for canary in [0, 1] {
        let cache = || {
            let job = service_job("cache").resources(1000, 128);
            job.group(|group| group.update.iter_mut().for_each(|update| update.canary = canary))
        };
        let mut world = World::of(2);
        world.run(on(2, cache()));
        world.start("cache");
        world.run(beside("web", rule("cache", false, None)).resources(1000, 128));
        world.run(on(1, service_job("large").resources(2900, 6000)));
        world.run(cache().env("NEW", "1"));
        assert_eq!((used(&world, "cache"), world.versions("cache").pop()), (vec![2], Some(1)));
    }
}

#[test]
fn a_shunned_job_is_told_by_which() {
    let mut world = World::of(1);
    world.run(apart("shy", rule("loud", false, None)));
    world.run(service_job("loud"));
    assert!(
        world.explain("loud").to_string().contains("1 fails the job_anti_affinity of job \"shy\"")
    );
}
