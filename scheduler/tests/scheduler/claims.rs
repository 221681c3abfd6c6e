//! The instances that allocations are given.

use std::net::Ipv6Addr;

use drover_model::testing::service_job;
use drover_model::{Explanation, HostNetwork, Node};
use drover_scheduler::{Assigner, Assignment, Candidate, Rejection, Scheduler};

use crate::world::World;

#[test]
fn tasks_that_change_places_keep_their_cores() {
    let pinned = |names: [&str; 2]| {
        service_job("pinned").task(|task| task.resources.cores = 1).resources(0, 64).group(
            |group| {
                group.tasks.push(group.tasks[0].clone());
                group.tasks.iter_mut().zip(names).for_each(|(task, name)| task.name = name.into());
            },
        )
    };
    let mut world = World::of(1);
    let [before, after] = [["a", "b"], ["b", "a"]].map(|names| {
        world.run(pinned(names));
        let alloc = world.live("pinned").remove(0);
        (alloc.id, ["a", "b"].map(|task| Vec::from_iter(alloc.cores_of(task))))
    });
    assert_eq!(before.1, [[0], [1]]);
    assert_eq!(after, before);
}

#[test]
fn a_port_that_is_mapped_on_all_addresses_is_taken_on_all() {
    for (modes, is_everywhere, fits) in [
        (["bridge", "bridge"], true, false),
        (["bridge", "host"], true, false),
        (["host", "bridge"], true, false),
        (["host", "host"], true, true),
        (["bridge", "bridge"], false, true),
    ] {
        let mut world = World::of(0);
        world.change_node(1, |node| {
            let second =
                HostNetwork { address: Ipv6Addr::LOCALHOST.into(), ..HostNetwork::default() };
            node.networks.push(second);
            node.attributes.insert("network.bridge".into(), "true".into());
            node.attributes.insert(Node::MAPS_ON_ALL_ADDRESSES.into(), is_everywhere.to_string());
        });
        let [_, second] = [("first", modes[0]), ("second", modes[1])].map(|(name, mode)| {
            let job = service_job(name).static_port("http", 8080);
            world.run(job.group(|group| group.networks[0].mode = mode.into()))
        });
        let said = Explanation::new(second.failures).to_string();
        assert_eq!(world.live("second").len(), usize::from(fits), "{modes:?}: {said}");
        assert_eq!(said.contains("port 8080 is held by first.web[0]"), !fits, "{said}");
    }
}

struct Seats;

impl Assigner for Seats {
    fn assign(
        &self,
        candidate: &Candidate<'_>,
        picks: &mut Assignment<'_>,
    ) -> Result<(), Rejection> {
        let task = candidate.ask().group().tasks.first();
        let is_seated = ["left", "right"].iter().any(|name| picks.take_named(task, "seat", name));
        if is_seated { Ok(()) } else { Err(Rejection::exhausted("seats")) }
    }
}

#[test]
fn an_embedders_instance_has_one_holder_and_is_free_again_after_it() {
    let mut world = World::of(1);
    world.scheduler = Scheduler::builder().assigner("seats", Seats).build();
    let seats = |world: &World, job| -> Vec<_> {
        world.live(job).iter().map(|alloc| alloc.named[0].instance.name.clone()).collect()
    };
    world.run(service_job("first"));
    assert_eq!(world.run(service_job("second").count(2)).failures.len(), 1);
    assert_eq!([seats(&world, "first"), seats(&world, "second")], [["left"], ["right"]]);

    world.run(service_job("first").count(0));
    world.evaluate("second");
    assert_eq!(seats(&world, "second"), ["right", "left"]);
}
