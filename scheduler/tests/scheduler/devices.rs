//! Whole devices and shares of one.

use drover_model::job::{Affinity, Constraint, Device, JobType, Operator};
use drover_model::{DeviceAttribute, Lint, testing};
use drover_scheduler::ConstraintLint;

use crate::world::{World, gpus, needing};

/// The ids of each allocation's devices.
fn ids(world: &World, job: &str) -> Vec<String> {
    let allocs = world.live(job);
    let blocks = allocs.iter().flat_map(|alloc| alloc.devices.iter());
    blocks.map(|block| block.ids.join(",")).collect()
}

/// One node with four small GPUs, three large ones of which the first is too hot, and an FPGA.
fn mixed() -> World {
    let mut world = World::of(1);
    world.plug(1, "small", 4);
    world.plug(1, "large", 3);
    world.plug(1, "logic", 1);
    world.change_node(1, |node| {
        for (group, memory) in node.devices.iter_mut().zip(["4096 MiB", "24 GB", "64 GiB"]) {
            group.attributes.insert("memory".into(), DeviceAttribute::parse(memory));
        }
        node.devices[1].vendor = "zenith".into();
        node.devices[1].instances[0].healthy = false;
        node.devices[2].kind = "fpga".into();
    });
    world
}

fn given(change: impl FnOnce(&mut Device)) -> String {
    let mut device = gpus(1.0);
    change(&mut device);
    let mut world = mixed();
    world.run(needing("job", &[device]));
    ids(&world, "job").concat()
}

fn prefers(left: &str, operator: Operator, right: &str, weight: i8) -> Affinity {
    let mut affinity = Affinity::default();
    affinity.attribute = format!("${{device.{left}}}");
    affinity.operator = operator;
    affinity.value = right.into();
    affinity.weight = weight;
    affinity
}

#[test]
fn a_block_is_met_by_name_from_the_healthy_devices_of_one_group() {
    for (name, count, expected) in [
        ("fpga", 1, "logic-0"),
        ("zenith/gpu", 2, "large-1,large-2"),
        ("zenith/gpu", 3, ""),
        ("acme/gpu/small", 1, "small-0"),
        ("gpu", 4, "small-0,small-1,small-2,small-3"),
        ("gpu", 5, ""),
        ("acme", 1, ""),
        ("zenith/gpu/small", 1, ""),
    ] {
        let ids = given(|device| (device.name, device.count) = (name.into(), count));
        assert_eq!(ids, expected, "{count} of {name}");
    }
}

#[test]
fn constraints_convert_units_and_can_name_the_very_device() {
    for (left, operator, right, expected) in [
        ("attr.memory", Operator::Equal, "4 GiB", "small-0"),
        ("attr.memory", Operator::Greater, "22 GiB", "large-1"),
        ("attr.memory", Operator::Greater, "23 GiB", ""),
        ("attr.memory", Operator::Greater, "1 MHz", ""),
        ("attr.memory", Operator::NotEqual, "4 GiB", "large-1"),
        ("attr.clock", Operator::Less, "1 GHz", ""),
        ("model", Operator::SetContainsAny, "tiny,small", "small-0"),
        ("vendor", Operator::Regexp, "^z", "large-1"),
        ("ids", Operator::SetContains, "small-2,large-0", "small-2"),
        ("ids", Operator::Equal, "logic-0", ""),
    ] {
        let rule = Constraint::new(format!("${{device.{left}}}"), operator, right);
        assert_eq!(given(|device| device.constraints.push(rule.clone())), expected, "{rule}");
    }
}

#[test]
fn affinities_choose_the_group_the_device_and_the_node() {
    let with = |count, rules: &[Affinity]| {
        given(|device| (device.count, device.affinities) = (count, rules.to_vec()))
    };
    let small = prefers("model", Operator::Equal, "small", 80);
    let large = prefers("attr.memory", Operator::GreaterOrEqual, "16 GiB", 20);
    assert_eq!(with(1, &[large.clone(), small]), "small-0");
    assert_eq!(with(1, &[prefers("vendor", Operator::Equal, "zenith", -50)]), "small-0");
    assert_eq!(with(1, &[prefers("ids", Operator::SetContains, "small-3", 50)]), "small-3");
    assert_eq!(with(3, &[large]), "small-0,small-1,small-2");

    for (model, node) in [("a", 1), ("b", 2)] {
        let mut world = World::of(2);
        world.plug(1, "a", 1);
        world.plug(2, "b", 1);
        let mut device = gpus(1.0);
        device.affinities.push(prefers("model", Operator::Equal, model, 50));
        world.run(needing("job", &[device]));
        assert_eq!(world.nodes("job"), [node]);
    }
}

#[test]
fn a_block_with_little_choice_is_served_first() {
    let mut world = mixed();
    let mut large = gpus(2.0);
    large.name = "zenith/gpu".into();
    world.run(needing("job", &[gpus(2.0), large]));
    assert_eq!(ids(&world, "job"), ["small-0,small-1", "large-1,large-2"]);
}

#[test]
fn shares_fill_one_device_before_the_next_and_say_what_is_left() {
    let mut world = World::of(1);
    world.plug(1, "t4", 2);
    world.run(needing("thirds", &[gpus(0.3)]).count(3));
    world.run(needing("pair", &[gpus(0.4), gpus(0.4)]));
    assert_eq!(ids(&world, "thirds"), ["t4-0"; 3]);
    assert_eq!(ids(&world, "pair"), ["t4-1"; 2]);

    world.run(needing("half", &[gpus(0.5)]));
    let said = world.explain("half").to_string();
    assert!(said.contains("gpu share 0.5 wanted, at most 0.2 of one free"), "{said}");
    assert!(said.contains("It would fit with share = 0.2 of device \"gpu\"."), "{said}");
    world.stop("thirds");
    assert_eq!(world.wake(), ["half"]);
    assert_eq!(ids(&world, "half"), ["t4-0"]);
}

#[test]
fn a_job_waits_for_a_device_to_come_and_to_be_healthy() {
    let mut world = World::of(1);
    world.license(1, None);
    world.run(needing("job", &[gpus(1.0)]));
    assert!(world.explain("job").to_string().contains("1 fails missing devices: gpu"));
    world.plug(1, "t4", 1);
    world.change_node(1, |node| node.devices[0].instances[0].healthy = false);
    world.wake();
    assert!(world.explain("job").to_string().contains("gpu 1 wanted, 0 free"));
    world.change_node(1, |node| node.devices[0].instances[0].healthy = true);
    world.wake();
    assert_eq!(ids(&world, "job"), ["t4-0"]);
}

#[test]
fn an_update_in_place_keeps_the_ids_even_of_a_device_that_has_turned_unhealthy() {
    let mut world = World::of(1);
    world.plug(1, "t4", 2);
    world.run(needing("neighbour", &[gpus(1.0)]));
    world.run(needing("steady", &[gpus(1.0)]));
    world.stop("neighbour");
    world.change_node(1, |node| node.devices[0].instances[1].healthy = false);
    world.run(needing("steady", &[gpus(1.0)]).group(|group| group.restart.attempts += 1));
    assert_eq!((world.versions("steady"), ids(&world, "steady")), (vec![1], vec!["t4-1".into()]));
}

#[test]
fn only_the_holders_of_the_needed_device_are_preempted() {
    let mut world = World::of(1);
    world.plug(1, "t4", 2);
    let humble = |job, amount| needing(job, &[gpus(amount)]).with(|job| job.priority = 10);
    world.run(humble("quarters", 0.25).count(4));
    world.run(humble("whole", 1.0).with(|job| job.priority = 20));
    world.run(testing::service_job("bystander").with(|job| job.priority = 10));

    let urgent = testing::job("urgent", JobType::System).with(|job| job.priority = 80);
    world.run(urgent.task(|task| task.resources.devices = vec![gpus(0.5)]));

    let left = ["urgent", "quarters", "whole", "bystander"].map(|job| world.live(job).len());
    assert_eq!(left, [1, 2, 1, 1]);
}

#[test]
fn a_reference_that_no_device_has_is_refused() {
    let mut device = gpus(1.0);
    device.constraints.push(Constraint::new("${device.memory}", Operator::Regexp, "("));
    let found = ConstraintLint.check(&needing("job", &[device]).build());
    let messages = Vec::from_iter(found.iter().map(|problem| &problem.message[..22]));
    assert_eq!(messages, ["\"(\" is not a regular e", "no device has ${device"]);
}

#[test]
fn a_groups_shares_are_arranged_so_that_all_fit() {
    for shares in [[0.4, 0.4, 0.3, 0.3, 0.3, 0.3], [0.5, 0.4, 0.3, 0.3, 0.3, 0.2]] {
        let mut world = World::of(1);
        world.plug(1, "t4", 2);
        world.run(needing("job", &shares.map(gpus)));
        assert_eq!(ids(&world, "job").len(), 6, "{shares:?}");
    }
}

#[test]
fn a_constraint_that_fails_is_shown_with_what_the_devices_have() {
    let mut device = gpus(1.0);
    device.constraints.push(Constraint::new("${device.attr.memory}", Operator::Greater, "32gb"));
    device.constraints.push(Constraint::new("${device.attr.memroy}", Operator::IsSet, ""));
    let job = needing("job", &[device]);
    let warning = ConstraintLint.check(&job.clone().build()).remove(0);
    assert_eq!(warning.message, "\"gb\" is not a unit, so \"32gb\" is compared as text");
    let mut world = mixed();
    world.run(job);
    let said = world.explain("job").to_string();
    assert!(said.contains("zenith/gpu/large with memory 24 GB without memroy"), "{said}");
}
