//! Placements a second on one thread, through the public API. Applying the plans is included.

use std::collections::HashMap;
use std::time::Instant;

use drover_model::{Capacity, Job, NodeId, Timestamp, testing};
use drover_scheduler::{MemoryState, Scheduler};
use rand::SeedableRng;
use rand::rngs::StdRng;

const NODES: u32 = 10_000;

fn main() {
    race(100, 1000);
    race(100_000, 1);
}

fn race(jobs: u32, count: u32) {
    let (mut state, mut scheduler, mut rng) =
        (MemoryState::new(), Scheduler::new(), StdRng::seed_from_u64(1));
    (1..=NODES).for_each(|number| state.put_node(testing::node(number)));
    // Ten shapes, so that no single ranking serves them all.
    let job = |number: u32| -> Job {
        testing::service_job(&format!("job-{number}"))
            .count(count)
            .resources(100 + number % 10 * 20, 256)
            .dynamic_port("http")
            .build()
    };
    let evals: Vec<_> = (0..jobs).map(|number| state.register(job(number))).collect();

    let started = Instant::now();
    for eval in evals {
        assert!(
            state.run(&mut scheduler, eval, Timestamp::default(), &mut rng).failures.is_empty()
        );
    }
    let elapsed = started.elapsed();

    let mut used: HashMap<NodeId, (Capacity, Vec<u16>)> = HashMap::new();
    for alloc in state.live_allocs() {
        let (capacity, ports) = used.entry(alloc.node_id).or_default();
        *capacity += alloc.demand();
        assert!(testing::node(1).allocatable().short_of(*capacity).is_none(), "a node is overfull");
        assert!(!ports.contains(&alloc.ports[0].value), "a port is given twice");
        ports.push(alloc.ports[0].value);
    }
    let placed = state.live_allocs().count();
    assert_eq!(placed, (jobs * count) as usize);
    let rate = placed as f64 / elapsed.as_secs_f64();
    println!(
        "{jobs} jobs of {count} on {NODES} nodes: {elapsed:.0?}, {rate:.0} placements a second, {} nodes used",
        used.len()
    );
}
