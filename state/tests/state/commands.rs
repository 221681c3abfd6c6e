//! What commands do to the tables, and what they refuse.

use std::sync::Arc;

use drover_model::testing::{self, batch_job, service_job};
use drover_model::{
    Allocation, ClientStatus, Dimension, Index, JobStatus, RequestId, Secret, Timestamp,
};
use drover_state::command::*;
use drover_state::{ApplyError, Command, FormatError, Request, State, Topic, Writer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::tables::{Tables, key, take};

#[test]
fn a_job_and_its_evaluation_are_one_write_and_so_is_its_stop() {
    let mut tables = Tables::new();
    for command in [
        Command::from(RegisterJob::new(service_job("web").build())),
        StopJob::new(key("web")).into(),
    ] {
        let (applied, state) = (tables.apply(command).unwrap(), tables.state());
        assert_eq!(
            [
                state.eval(applied.evals[0]).unwrap().create_index,
                state.job(&key("web")).unwrap().current.spec.index
            ],
            [applied.index; 2]
        );
    }
}

#[test]
fn stopping_a_job_that_is_gone_is_an_error_and_makes_no_evaluation() {
    let mut tables = Tables::new();
    assert_eq!(tables.apply(StopJob::new(key("gone"))), Err(ApplyError::NoSuchJob(key("gone"))));
    assert_eq!(tables.state().evals(..).count(), 0);
}

#[test]
fn a_request_that_is_sent_twice_is_applied_once() {
    let mut tables = Tables::new();
    tables
        .apply(RegisterJob::new(
            batch_job("call").with(|job| job.parameterized = Some(Default::default())).build(),
        ))
        .unwrap();
    let [first, again] = [(); 2].map(|()| {
        tables.0.apply(Request::new(
            RequestId::MAX,
            Timestamp::now(),
            DispatchJob::new(key("call")),
        ))
    });
    assert_eq!((first, tables.state().jobs(..).count()), (again, 2));
}

#[test]
fn the_expected_index_is_tested_as_the_command_is_applied() {
    let mut tables = Tables::new();
    let [first, second] = [1, 2].map(|count| {
        let mut command = RegisterJob::new(service_job("web").count(count).build());
        command.expected_index = Some(Index(0));
        tables.apply(command)
    });
    assert!(first.is_ok() && matches!(second, Err(ApplyError::StaleJobIndex { .. })));
}

#[test]
fn plans_in_one_entry_are_refused_one_by_one() {
    let mut tables = Tables::new();
    let plans = [("stale", 100), ("first", 6000), ("second", 6000), ("small", 100)]
        .map(|(name, memory)| tables.plan(service_job(name).resources(100, memory)));
    tables.apply(RegisterJob::new(service_job("stale").count(2).build())).unwrap();
    let refusals = tables.commit(plans);
    assert!(
        matches!(
            refusals[..],
            [PlanRefusal::JobChanged { .. }, PlanRefusal::NodeFull(_, Dimension::Memory)]
        ),
        "{refusals:?}"
    );
    assert_eq!(
        tables.state().allocs().map(|alloc| alloc.job().id.to_string()).collect::<Vec<_>>(),
        ["first", "small"]
    );
}

#[test]
fn a_node_speaks_only_for_its_own_allocations_and_keeps_its_secret() {
    let mut tables = Tables::new();
    let id = tables.place(service_job("web"));
    tables.report(2, id, ClientStatus::Failed);
    assert_eq!(tables.state().alloc(id).unwrap().status, ClientStatus::Pending);
    assert_eq!(
        tables.apply(RegisterNode::new(testing::node(1), Secret::new("guess"))),
        Err(ApplyError::WrongNodeSecret(testing::node(1).id))
    );
}

#[test]
fn a_nodes_own_reports_do_not_wake_it() {
    let mut tables = Tables::new();
    let (id, topic) = (tables.place(service_job("web")), Topic::NodeWork(testing::node(1).id));
    let before = tables.state().index_of(&topic);
    tables.report(1, id, ClientStatus::Running);
    assert_eq!(tables.state().index_of(&topic), before);
}

#[test]
fn finished_work_is_collected_only_with_its_job() {
    let mut tables = Tables::new();
    let id = tables.place(batch_job("sum"));
    tables.report(1, id, ClientStatus::Complete);
    assert_eq!(tables.state().job(&key("sum")).unwrap().status, JobStatus::Dead);
    for (jobs, is_left) in [(vec![], true), (vec![key("sum")], false)] {
        let collect = Collect { jobs, allocs: vec![id], ..Collect::default() };
        tables.apply(collect).unwrap();
        assert_eq!(tables.state().alloc(id).is_some(), is_left);
    }
}

#[test]
fn a_periodic_run_is_launched_once_whoever_asks_for_it() {
    let mut tables = Tables::new();
    tables
        .apply(RegisterJob::new(
            batch_job("tick")
                .with(|job| job.periodic.get_or_insert_default().cron = "@daily".into())
                .build(),
        ))
        .unwrap();
    let children = [(); 2].map(|()| {
        tables
            .apply(LaunchPeriodic::due(key("tick"), Timestamp::from_nanos(60_000_000_000)))
            .unwrap()
            .child
    });
    assert_eq!(children, [Some("tick/periodic-60".into()), None]);
}

#[test]
fn a_drivers_config_comes_back_from_a_snapshot_as_it_was() {
    let (mut tables, value) = (Tables::new(), serde_json::json!([null, [], {}, -1, 0.5, "é"]));
    let job = service_job("web")
        .task(|task| drop(task.config.insert("any".into(), value.clone())))
        .build();
    tables.apply(RegisterJob::new(job.clone())).unwrap();
    assert_eq!(
        *State::read_snapshot(&tables.snapshot()[..]).unwrap().job(&key("web")).unwrap().job(),
        job
    );
}

#[test]
fn only_an_operators_restore_makes_nodes_start_over() {
    let mut tables = Tables::new();
    let reread =
        |tables: &Tables| State::read_snapshot(&tables.snapshot()[..]).unwrap().rewound_at();
    assert_eq!(reread(&tables), Index(0));
    let piece = RestorePiece::of(RequestId::from_u128(1), &tables.snapshot()).next().unwrap();
    let restored = tables.apply(piece).unwrap().index;
    tables.place(service_job("web"));
    assert_eq!((tables.state().rewound_at(), reread(&tables)), (restored, restored));
}

#[test]
fn a_snapshot_whose_index_leaves_no_room_for_writes_is_refused() {
    let record = [&b"\xa1\x65Index\x1b"[..], &[0xff; 8]].concat();
    let snapshot = [&[1, 0, 0, 0, record.len() as u8], &record[..], &Tables::new().snapshot()[1..]];
    let refusal = State::read_snapshot(&snapshot.concat()[..]).unwrap_err();
    assert!(refusal.to_string().contains("no log is as long"), "{refusal}");
}

#[test]
fn a_snapshot_that_nests_without_end_is_refused() {
    let record = [&b"\xa1\x63Job"[..], &[0x81; 100_000]].concat();
    let snapshot = [&[1], &(record.len() as u32).to_be_bytes()[..], &record].concat();
    let refusal = State::read_snapshot(&snapshot[..]).unwrap_err();
    assert!(refusal.to_string().contains("nested too deeply"), "{refusal}");
}

#[test]
fn a_newer_or_cut_snapshot_is_refused() {
    let mut bytes = Tables::new().snapshot();
    assert!(matches!(
        State::read_snapshot(&bytes[..bytes.len() - 1]),
        Err(FormatError::Damaged(_))
    ));
    bytes[0] += 1;
    assert!(matches!(State::read_snapshot(&bytes[..]), Err(FormatError::Newer(2))));
}

#[test]
fn a_request_is_applied_once_across_a_snapshot_but_again_after_going_back_before_it() {
    let mut tables = Tables::new();
    let (earlier, job) = (tables.snapshot(), service_job("web").build());
    let send = |writer: &mut Writer| {
        writer.apply(Request::new(RequestId::MAX, Timestamp::now(), RegisterJob::new(job.clone())))
    };
    let first = send(&mut tables.0);

    let mut restarted = Writer::new();
    restarted.restore(State::read_snapshot(&tables.snapshot()[..]).unwrap());
    assert_eq!(send(&mut restarted), first);

    tables.apply(RestorePiece::of(RequestId::from_u128(1), &earlier).next().unwrap()).unwrap();
    assert!(send(&mut tables.0).unwrap().index > first.unwrap().index);
    assert!(tables.state().job(&key("web")).is_some());
}

#[test]
fn a_job_that_takes_a_purged_ones_name_counts_the_children_that_it_left() {
    let mut tables = Tables::new();
    let job = batch_job("call").with(|job| job.parameterized = Some(Default::default())).build();
    tables.apply(RegisterJob::new(job.clone())).unwrap();
    tables.apply(DispatchJob::new(key("call"))).unwrap();
    let mut purge = StopJob::new(key("call"));
    purge.purge = true;
    tables.apply(purge).unwrap();

    // As 0.1 applied it, and as its logs must still be applied.
    let mut old = Writer::new();
    old.restore(State::clone(&tables.state()));
    let mut request = Request::new(RequestId::MAX, Timestamp::now(), RegisterJob::new(job.clone()));
    request.rules = drover_state::Rules::V0_1;
    old.apply(request).unwrap();
    let found = old.store().snapshot().check().unwrap_err().to_string();
    assert!(found.contains("counts 0 pending children, and a recount finds 1"), "{found}");

    tables.apply(RegisterJob::new(job)).unwrap();
    assert_eq!(tables.state().job(&key("call")).unwrap().children.pending, 1);
}

#[test]
fn an_abandoned_restore_leaves_nothing_in_a_snapshot() {
    let mut tables = Tables::new();
    let first = RestorePiece::of(RequestId::MAX, &vec![1; 2 << 20]).next().unwrap();
    tables.apply(first).unwrap();
    assert!(tables.state().is_restoring() && tables.snapshot().len() > 1 << 20);
    tables.apply(RestorePiece::abandon()).unwrap();
    assert!(!tables.state().is_restoring() && tables.snapshot().len() < 1 << 16);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_state_read_from_a_snapshot_goes_on_alike_and_no_index_falls(steps in proptest::collection::vec((0..6u8, 0..3u8, 0..3u32), 2..40)) {
        let (mut original, (before, after)) = (Tables::new(), steps.split_at(steps.len() / 2));
        before.iter().for_each(|&step| take(&mut original, step));
        let mut copy = Tables(Writer::new(), original.1);
        copy.0.restore(State::read_snapshot(&original.snapshot()[..]).unwrap());
        let topics = [Topic::Jobs, Topic::Job(key("job-0")), Topic::JobAllocs(key("job-0")), Topic::JobEvals(key("job-1")), Topic::Allocs];
        for &step in after {
            let earlier = original.state();
            take(&mut original, step);
            take(&mut copy, step);
            prop_assert!(topics.iter().all(|topic| original.state().index_of(topic) >= earlier.index_of(topic)));
            prop_assert_eq!(original.state().digest(), copy.state().digest());
            let (state, middle) = (original.state(), Index(earlier.index().0 / 2));
            let ids = |allocs: Vec<&Arc<Allocation>>| Vec::from_iter(allocs.iter().map(|alloc| alloc.id));
            for writes in [Index(0)..=middle, middle..=middle, middle..=Index(u64::MAX)] {
                let all = state.allocs().filter(|alloc| writes.contains(&alloc.create_index));
                prop_assert_eq!(ids(state.allocs_made_in(writes.clone()).collect()), ids(all.collect()));
            }
            prop_assert_ne!(original.state().digest(), earlier.digest());
        }
    }
}
