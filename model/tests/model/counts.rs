//! Resources that are only counted.

use drover_model::job::{Lifecycle, LifecycleHook, Task};
use drover_model::testing::{self, service_job};
use drover_model::{
    Allocation, Conflict, Counts, CountsError, Ledger, Node, Resource, Wait, check_counts,
};
use serde_json::json;

use crate::claims::{id, wait_on};
use crate::jobs::refusal;

fn counts(name: &str, count: u32) -> Counts {
    [(name.to_owned(), count)].into()
}

fn node(seats: u32) -> Node {
    let mut node = testing::node(1);
    node.custom_resources = counts("seat", seats);
    node
}

fn taking(number: u128, seats: u32) -> Allocation {
    let job = service_job(&format!("job-{number}"));
    job.task(|task| task.resources.custom = counts("seat", seats)).alloc(id(number))
}

#[test]
fn names_are_plain_few_and_not_built_in() {
    assert_eq!(check_counts(&counts("example.com/seat_2-b", 0)), Ok(()));
    for name in ["", "a b", "é", &"a".repeat(65)] {
        assert_eq!(check_counts(&counts(name, 1)), Err(CountsError::BadName(name.into())));
    }
    assert_eq!(check_counts(&counts("cpu", 1)), Err(CountsError::BuiltIn("cpu".into())));
    let many = (0..65).map(|number| (number.to_string(), 1)).collect();
    assert_eq!(check_counts(&many), Err(CountsError::TooMany(65)));
}

#[test]
fn a_job_with_an_unsound_count_is_refused() {
    for custom in [json!({"memory": 1}), json!({"seat": -1}), json!({"seat": 0.5})] {
        let task = json!({"Name": "t", "Driver": "exec", "Resources": {"Custom": custom}});
        let said = refusal(json!({}), json!({"Tasks": [task]}));
        assert!(said.contains("Resources.Custom"), "{said}");
    }
}

#[test]
fn tasks_that_never_run_together_share_what_they_count() {
    let task = |seats, prestart: Option<bool>| {
        let mut task = Task::default();
        if let Some(sidecar) = prestart {
            let lifecycle = task.lifecycle.insert(Lifecycle::default());
            lifecycle.hook = LifecycleHook::Prestart;
            lifecycle.sidecar = sidecar;
        }
        task.resources.custom = [("seat".to_owned(), seats), ("unused".to_owned(), 0)].into();
        task
    };
    let tasks = [task(4, Some(false)), task(1, Some(true)), task(1, None), task(2, None)];
    let alloc = service_job("web").group(|group| group.tasks = tasks.to_vec()).alloc(id(1));
    let claims = Vec::from_iter(alloc.claims().skip(1).map(|claim| claim.resource));
    assert_eq!(claims, [Resource::Counted("seat".into(), 5)]);
}

#[test]
fn a_ledger_keeps_to_the_nodes_count_and_leaves_the_undeclared_to_the_pool() {
    let (held, mut ledger) = (taking(1, 2), Ledger::default());
    ledger.take(&held);
    assert_eq!(ledger.check(&node(3), &taking(2, 1)), Ok(()));
    assert_eq!(ledger.check(&node(3), &taking(2, 2)), Err(Conflict::LacksCounted("seat".into())));
    assert_eq!(ledger.check(&testing::node(1), &taking(2, 2)), Ok(()));
    let released = ledger.release(held.id, held.demand());
    assert_eq!(ledger.counted("seat"), 0);
    ledger.put_back(released);
    assert_eq!(ledger.counted("seat"), 2);
}

#[test]
fn a_count_is_waited_for_only_while_something_stops() {
    let [old, new] = [taking(1, 2), taking(2, 1)];
    assert_eq!(wait_on(&node(3), &new, &[], &[&old]), None);
    assert_eq!(wait_on(&node(2), &new, &[], &[&old]), Some(Wait::Counted("seat".into())));
    assert_eq!(wait_on(&node(2), &new, &[&old], &[]), None);
}
