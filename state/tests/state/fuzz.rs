//! Snapshots whose records are damaged, as if their checksums had been made anew.

use std::sync::LazyLock;

use drover_model::acl::{OneTimeToken, Policy, Role, Token, TokenKind};
use drover_model::testing::{self, batch_job, service_job};
use drover_model::{AllocId, Drain, RequestId, RootKey, Sealed, Secret, VariableKey};
use drover_state::command::*;
use drover_state::{Command, State, Writer};
use proptest::prelude::*;
use proptest::sample::Index as Pick;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::tables::{Tables, key, take};

/// The records of a state that has most kinds of them.
static RECORDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut tables = Tables::new();
    for step in [(0, 0, 1), (2, 0, 0), (0, 0, 2), (0, 1, 1), (2, 1, 1), (3, 1, 0), (0, 2, 1)] {
        take(&mut tables, step);
    }
    let mut token = Token::default();
    let policy = Policy { name: "p".into(), ..Policy::default() };
    let role = Role { name: "r".into(), policies: vec!["p".into()], ..Role::default() };
    token.kind = TokenKind::Management;
    let tick =
        batch_job("tick").with(|job| job.periodic.get_or_insert_default().cron = "@daily".into());
    for command in [
        Command::from(PutPolicy::new(policy)),
        PutRole::new(role).into(),
        PutToken::new(token, Secret::new("token")).into(),
        IssueOneTimeToken::new(OneTimeToken::default(), &Secret::new("ticket")).into(),
        ChangeKeyring::Add(RootKey::default()).into(),
        ChangeVariable::new(
            VariableKey::new("default", "a/b"),
            VariableStep::Put(Sealed::default()),
        )
        .into(),
        RegisterJob::new(tick.build()).into(),
        LaunchPeriodic::forced(key("tick")).into(),
        DrainNode::new(testing::node(2).id, Some(Drain::default())).into(),
    ] {
        tables.apply(command).unwrap();
    }
    let (snapshot, mut records) = (tables.snapshot(), Vec::new());
    let mut rest = &snapshot[1..];
    while let Some((length, tail)) = rest.split_first_chunk() {
        let record;
        (record, rest) = tail.split_at(u32::from_be_bytes(*length) as usize);
        records.push(record.to_vec());
    }
    records
});

type Harm = (u8, Pick, Pick, Pick, u8);

fn harm(records: &mut Vec<Vec<u8>>, (kind, which, other, at, byte): Harm) {
    let (which, other) = (which.index(records.len()), other.index(records.len()));
    let (record, donor) = (records[which].clone(), records[other].clone());
    // In CBOR these bytes are small numbers, unless they are inside something else.
    let numbers: Vec<_> = (0..record.len()).filter(|&at| record[at] < 0x18).collect();
    let (number, at) = (numbers.get(at.index(numbers.len().max(1))), at.index(record.len().max(1)));
    match (kind, number) {
        (0, _) => drop(records.remove(which)),
        (1, _) => records.insert(other, record),
        (2, _) => records.swap(which, other),
        _ if record.is_empty() => {}
        (3, _) => records[which][at] ^= 1 << (byte % 8),
        (4, _) => records[which].truncate(at),
        (5, _) => drop(records[which].splice(at.., donor.into_iter().skip(at))),
        (6, _) => drop(records[which].splice(at..=at, [[0x81, 0x9f][usize::from(byte % 2)]; 5000])),
        (7..10, Some(&at)) => records[which][at] = byte % 0x18,
        (_, Some(&at)) => {
            let greatest: [&[u8]; 4] = [
                &[0x19, 0xff, 0xff],
                &[0x1a, 0xff, 0xff, 0xff, 0xff],
                &[0x1b, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
                &[0x1b, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
            ];
            records[which].splice(at..=at, greatest[usize::from(byte % 4)].iter().copied());
        }
        (_, None) => records[which][at] = byte,
    }
}

fn written(state: &State) -> Vec<u8> {
    let mut bytes = Vec::new();
    state.write_snapshot(&mut bytes).unwrap();
    bytes
}

fn refuse_or_go_on(harms: Vec<Harm>) -> Result<(), TestCaseError> {
    let (mut records, mut snapshot) = (RECORDS.clone(), vec![1]);
    harms.into_iter().for_each(|each| harm(&mut records, each));
    for record in records {
        snapshot.extend((record.len() as u32).to_be_bytes().into_iter().chain(record));
    }
    let Ok(state) = State::read_snapshot(&snapshot[..]) else { return Ok(()) };

    let once = written(&state);
    prop_assert!(written(&State::read_snapshot(&once[..]).unwrap()) == once);
    let mut tables = Tables(Writer::new(), 1000);
    let allocs: Vec<AllocId> = state.allocs().map(|alloc| alloc.id).collect();
    let collect = Collect {
        jobs: state.jobs(..).map(|job| job.job().key()).collect(),
        allocs,
        ..Collect::default()
    };
    let commands = RestorePiece::of(RequestId::MAX, &once).map(Command::from).chain([
        RegisterJob::new(service_job("job-0").count(5).build()).into(),
        LaunchPeriodic::forced(key("tick")).into(),
        StopJob::new(key("job-2")).into(),
        ReconcileSummaries::new().into(),
        PurgeNode::new(testing::node(1).id).into(),
        collect.into(),
    ]);
    for command in commands {
        let before = tables.state().index();
        let _may_be_refused = tables.apply_unchecked(command);
        let _may_fail = tables.state().check();
        prop_assert!(tables.state().index() > before);
    }
    Ok(())
}

#[test]
fn snapshots() {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    config.rng_seed =
        RngSeed::Fixed(std::env::var("DROVER_FUZZ").map_or(1, |seed| seed.parse().unwrap()));
    let harms = proptest::collection::vec(
        (0..14u8, any::<Pick>(), any::<Pick>(), any::<Pick>(), any::<u8>()),
        1..4,
    );
    TestRunner::new(config).run(&harms, refuse_or_go_on).unwrap();
}
