//! Which nodes get new allocations, and what is said when none does.

use drover_model::job::{Constraint, JobType, Operator, Spread};
use drover_model::testing::{batch_job, job, service_job};
use drover_model::{DesiredStatus, EvalStatus, Explanation, Lint};
use drover_scheduler::{ConstraintLint, Snapshot};

use crate::world::{World, key};

#[test]
fn small_jobs_are_packed_and_one_jobs_copies_are_kept_apart() {
    let mut world = World::of(4);
    for name in ["a", "b", "c"] {
        world.run(service_job(name));
    }
    assert_eq!([world.nodes("b"), world.nodes("c")], [world.nodes("a"), world.nodes("a")]);
    world.run(service_job("web").count(4));
    assert_eq!(world.nodes("web"), [1, 2, 3, 4]);
}

#[test]
fn each_operator_selects_its_nodes() {
    let cases = [
        (Operator::Equal, "1.10.0", vec![2]),
        (Operator::NotEqual, "1.10.0", vec![1, 3, 4]),
        (Operator::Regexp, "^2", vec![3]),
        (Operator::Version, ">= 1.9", vec![2]),
        (Operator::Semver, ">= 1.9.0", vec![2, 3]),
        (Operator::IsNotSet, "", vec![4]),
        (Operator::SetContainsAny, "1.2.3, x", vec![1]),
        (Operator::Less, "1.2", vec![2]),
    ];
    for (operator, value, nodes) in cases {
        let mut world = World::of(4);
        for (number, app) in [(1, "1.2.3"), (2, "1.10.0"), (3, "2.0.0-beta1")] {
            world.change_node(number, |node| node.meta = [("app".into(), app.into())].into());
        }
        world.run(
            job("all", JobType::System)
                .with(|job| job.constraints.push(Constraint::new("${meta.app}", operator, value))),
        );
        assert_eq!(world.nodes("all"), nodes, "{operator} {value}");
    }
}

#[test]
fn spread_and_distinct_property_count_by_attribute() {
    let mut world = World::of(4);
    for number in 1..=4 {
        world.change_node(number, |node| {
            node.meta = [("rack".into(), (number / 4).to_string())].into()
        });
    }
    let mut spread = Spread::default();
    spread.attribute = "${meta.rack}".into();
    world.run(service_job("even").count(6).with(|job| job.spreads.push(spread)));
    assert_eq!(world.nodes("even").iter().filter(|&&node| node == 4).count(), 3);

    let distinct = Constraint::new("${meta.rack}", Operator::DistinctProperty, "");
    let eval = world.run(service_job("racks").count(3).with(|job| job.constraints.push(distinct)));
    assert_eq!((world.nodes("racks").len(), eval.queued[0].1), (2, 1));
}

#[test]
fn values_without_a_target_share_what_a_spread_leaves_over() {
    for rest in [None, Some("*")] {
        let mut world = World::of(3);
        (1..=3).for_each(|number| {
            world.change_node(number, |it| it.datacenter = format!("dc{number}"))
        });
        let mut spread = Spread::default();
        spread.attribute = "${node.datacenter}".into();
        for value in ["dc1"].into_iter().chain(rest) {
            spread.targets.push(Default::default());
            let target = spread.targets.last_mut().unwrap();
            target.value = value.into();
            target.percent = 50;
        }
        world.run(service_job("half").count(12).with(|job| job.spreads.push(spread)));
        assert_eq!(world.nodes("half").iter().filter(|&&node| node == 1).count(), 6);
    }
}

#[test]
fn a_changed_affinity_or_spread_restarts_nothing() {
    let mut world = World::of(2);
    world.run(service_job("web").count(2));
    let mut affinity = drover_model::job::Affinity::default();
    let mut spread = Spread::default();
    affinity.attribute = "${node.datacenter}".into();
    affinity.value = "dc1".into();
    spread.attribute = "${node.datacenter}".into();
    let job = service_job("web")
        .count(2)
        .with(|job| {
            job.affinities = vec![affinity.clone()];
            job.spreads = vec![spread.clone()];
        })
        .group(|it| {
            it.affinities = vec![affinity.clone()];
            it.spreads = vec![spread.clone()];
        })
        .task(|task| task.affinities.push(affinity.clone()));
    world.run(job);
    assert_eq!(
        (world.versions("web"), world.state.job_allocs(&key("web")).count()),
        (vec![1, 1], 2)
    );
}

#[test]
fn refusal_names_each_rule_the_nearest_node_and_the_remedy() {
    let mut world = World::of(3);
    world.change_node(1, |node| node.datacenter = "far".into());
    world.change_node(2, |node| node.meta = [("tier".into(), "slow".into())].into());
    world.change_node(3, |node| node.meta = [("tier".into(), "fast".into())].into());
    let picky = |name| {
        service_job(name).static_port("https", 443).resources(100, 5000).with(|job| {
            job.datacenters = vec!["dc1".into()];
            job.constraints.push(Constraint::new("${meta.tier}", Operator::Equal, "fast"));
        })
    };
    world.run(picky("proxy"));
    let text = Explanation::new(world.run(picky("shop")).failures).to_string();
    for part in [
        "1 of 1 cannot be placed",
        "1 is in other datacenters (it has \"far\")",
        "(it has \"slow\")",
        "node-3: memory 5000 MiB wanted, 3192 free; port 443 is held by proxy.",
        "It would fit with memory = 3192 and no static port.",
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

#[test]
fn a_group_goes_only_to_nodes_that_list_its_features() {
    let mut world = World::of(3);
    let lists = |world: &mut World, number, features: &str| {
        world.change_node(number, |node| {
            node.attributes.insert(drover_model::Node::FEATURES.into(), features.into());
        });
    };
    lists(&mut world, 1, "Artifacts");
    lists(&mut world, 2, "Artifacts,Templates");
    let rendering = |job: drover_model::testing::JobBuilder| {
        job.task(|task| task.templates.push(Default::default()))
    };
    world.run(job("plain", JobType::System));
    world.run(rendering(job("rendering", JobType::System)));
    // The third lists nothing, as a node of the first release, which had templates.
    assert_eq!((world.nodes("plain"), world.nodes("rendering")), (vec![1, 2, 3], vec![2, 3]));

    lists(&mut world, 2, "");
    lists(&mut world, 3, "");
    let text = Explanation::new(world.run(rendering(service_job("web"))).failures).to_string();
    assert!(text.contains("missing support for `template`"), "{text}");
}

#[test]
fn job_without_room_is_woken_only_by_room_that_it_can_use() {
    let mut world = World::of(1);
    world.run(batch_job("large").resources(100, 6000));
    world.run(batch_job("small").resources(100, 100));
    let eval = world.run(service_job("late").resources(100, 6000));
    assert!(eval.status == EvalStatus::Complete && eval.blocked.is_some());
    for (name, woken) in [("small", vec![]), ("large", vec![key("late")])] {
        world.end(&world.live(name)[0], drover_model::ClientStatus::Complete);
        world.catch_up();
        assert_eq!(world.scheduler.unblocked(), woken);
    }
    assert_eq!(world.evaluate("late").placements.len(), 1);
}

#[test]
fn plan_in_flight_holds_its_room_until_rolled_back() {
    let mut world = World::of(1);
    let [first, second] = ["first", "second"]
        .map(|name| world.state.register(service_job(name).resources(100, 6000).build()));
    let World { state, scheduler, now, rng } = &mut world;
    let in_flight = scheduler.plan(state, &first, *now, rng);
    assert_eq!(in_flight.placements.len(), 1);
    assert_eq!(scheduler.plan(state, &second, *now, rng).placements.len(), 0);
    scheduler.roll_back(first.id);
    assert_eq!(scheduler.unblocked(), [key("second")]);
    assert_eq!(scheduler.plan(state, &second, *now, rng).placements.len(), 1);
}

#[test]
fn system_job_evicts_no_more_than_it_must_and_the_least_urgent() {
    let mut world = World::of(1);
    for (name, priority) in [("low", 10), ("middle", 30), ("near", 75)] {
        world.run(service_job(name).resources(100, 2500).with(|job| job.priority = priority));
    }
    world.run(job("agent", JobType::System).resources(100, 2500).with(|job| job.priority = 80));
    let evicted: Vec<_> =
        world.state.allocs().filter(|alloc| alloc.desired == DesiredStatus::Evict).collect();
    assert_eq!(evicted.iter().map(|alloc| alloc.job().id.as_str()).collect::<Vec<_>>(), ["low"]);
    assert_eq!(world.live("agent")[0].history().preempted, [evicted[0].id]);
}

#[test]
fn large_job_is_planned_in_slices() {
    let mut world = World::of(3);

    let eval = world.state.register(service_job("wide").count(10).build());
    let slices = [(); 3].map(|()| {
        world.catch_up();
        let plan = world.scheduler.plan_at_most(&world.state, &eval, 4, world.now, &mut world.rng);
        (plan.placements.len(), world.state.apply(plan).status)
    });
    assert_eq!(
        slices,
        [(4, EvalStatus::Pending), (4, EvalStatus::Pending), (2, EvalStatus::Complete)]
    );
}

#[test]
fn a_malformed_pattern_or_range_is_named_and_not_left_to_match_nothing() {
    let said = |operator, value: &str| {
        let rule = Constraint::new("${meta.app}", operator, value);
        let job = service_job("web").task(|task| task.constraints.push(rule.clone())).build();
        ConstraintLint.check(&job).iter().map(ToString::to_string).collect::<String>()
    };
    assert_eq!(
        said(Operator::Regexp, "(a"),
        "TaskGroups[0].Tasks[0].Constraints[0].RTarget: \"(a\" is not a regular expression: unclosed group"
    );
    assert!(said(Operator::Version, "=> 1").contains("is not a version range"));
    assert!(said(Operator::Semver, "~> 1.2").contains("is not a semver range"));
    for (operator, value) in [
        (Operator::Regexp, r"^\w+-[0-9]{2}$"),
        (Operator::Version, "~> 1.2, != 1.2.5-rc1"),
        (Operator::Semver, "${meta.least}"),
    ] {
        assert_eq!(said(operator, value), "");
    }
}

#[test]
fn large_job_is_updated_in_place_in_slices() {
    let mut world = World::of(3);
    world.run(service_job("wide").count(8));

    let eval =
        world.state.register(service_job("wide").count(8).with(|job| job.priority += 1).build());
    let slices = [(); 2].map(|()| {
        world.catch_up();
        let plan = world.scheduler.plan_at_most(&world.state, &eval, 4, world.now, &mut world.rng);
        (plan.updates.len(), world.state.apply(plan).status)
    });
    assert_eq!(slices, [(4, EvalStatus::Pending), (4, EvalStatus::Complete)]);
    assert_eq!(world.versions("wide"), [1; 8]);
}
