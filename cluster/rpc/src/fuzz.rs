//! Damaged handshakes, calls, answers and gossip. Nothing here touches a socket.

use std::io::Cursor;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use drover_model::{Evaluation, Index, JobRecord, JobVersion, Secret, VariableKey, testing};
use futures_util::TryStreamExt;
use proptest::prelude::*;
use proptest::sample::Index as Pick;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::calls::{self, Event, Events, Subject, VariableAction};
use crate::gossip::identity::Identity;
use crate::gossip::packet::{Envelope, Packet};
use crate::gossip::swim::Swim;
use crate::net::connection::Connection;
use crate::net::exchange;
use crate::net::frame::{self, Head, Kind};
use crate::{
    Body, Call, CallError, Context, Credential, ErrorKind, Meta, Options, Origin, Permission,
    Request, Router, ServerCard, codec,
};

/// CBOR's marks for huge, endless and odd items, and the largest of postcard's and yamux's numbers.
const PIECES: [&[u8]; 12] = [
    b"\x1b\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\x3b\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\x9b\x7f\xff\xff\xff\xff\xff\xff\xff",
    b"\xbb\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\x7a\xff\xff\xff\xff",
    b"\xf9\x7e\x00",
    b"\xf6",
    b"\xc2\x40",
    b"\x7f\x62\xc3\xa9\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    &[0x9f; 4000],
    &[0x81; 90],
];

/// What is done, where, with a piece from where, and a length or a byte.
type Edit = (u8, Pick, Pick, u8);

fn damaged(bytes: &[u8], edits: &[Edit]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for &(kind, at, other, byte) in edits {
        if bytes.is_empty() {
            break;
        }
        let at = at.index(bytes.len());
        let from = other.index(bytes.len());
        let stretch = |start: usize| start..bytes.len().min(start + usize::from(byte % 32));
        let (range, new) = match kind % 8 {
            0 | 1 => (at..at + 1, vec![bytes[at] ^ (1 << (byte % 8))]),
            2 => (at..at + 1, vec![byte]),
            3 => (stretch(at), Vec::new()),
            4 => (at..at, bytes[stretch(from)].to_vec()),
            5 => (stretch(at), bytes[stretch(from)].to_vec()),
            6 => (at..at + 1, other.get(&PIECES).to_vec()),
            _ => (at..bytes.len(), Vec::new()),
        };
        bytes.splice(range, new);
    }
    bytes
}

fn encoded<T: Serialize + 'static>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    codec::encode(value, &mut bytes).unwrap();
    bytes
}

/// What has been read is sent on as it was read.
fn assert_passes_on<T: Serialize + DeserializeOwned + 'static>(value: &T) {
    let bytes = encoded(value);
    assert_eq!(encoded(&codec::decode::<T>(&bytes).unwrap()), bytes);
}

type Conversation = Vec<(Kind, Vec<u8>)>;

/// Its bytes, with the damage inside the frame `only`, or else anywhere.
fn on_the_wire(frames: &Conversation, only: Option<Pick>, edits: &[Edit]) -> Vec<u8> {
    let mut wire = Vec::new();
    let only = only.map(|pick| pick.index(frames.len()));
    for (position, (kind, bytes)) in frames.iter().enumerate() {
        let bytes = damaged(bytes, if only == Some(position) { edits } else { &[] });
        wire.push(*kind as u8);
        wire.extend((bytes.len() as u32).to_be_bytes());
        wire.extend(bytes);
    }
    if only.is_some() { wire } else { damaged(&wire, edits) }
}

fn job() -> drover_model::Job {
    let nested = serde_json::json!({ "args": ["-c", null, 1.5, -1, { "é": [] }] });
    let job = testing::service_job("web").dynamic_port("http").env("A", "b");
    job.task(|task| drop(task.config.insert("deep".into(), nested.clone()))).build()
}

static CALLS: LazyLock<(Vec<Conversation>, Router)> = LazyLock::new(|| {
    fn add<C: Call>((calls, router): &mut (Vec<Conversation>, Router), call: C, has_upload: bool) {
        let mut options = Options::after(Index(7));
        options.credential = Credential::Token(Secret::new("secret"));
        options.via = Some(Arc::default());
        let head = Head { name: C::NAME.into(), options, has_upload };
        let mut frames = vec![(Kind::Head, encoded(&head)), (Kind::Data, encoded(&call))];
        if has_upload {
            frames.extend([(Kind::Data, b"piece".to_vec()), (Kind::End, Vec::new())]);
        }
        calls.push(frames);
        *router = std::mem::take(router).on(|call: C, context: Context| async move {
            assert_passes_on(&call);
            if let Some(upload) = context.upload {
                upload.try_concat().await?;
            }
            Err(CallError::denied(call.permission()))
        });
    }
    let mut all = Default::default();
    let node = testing::node(1);
    let items = [("key".to_owned(), Secret::new("value"))].into();
    let permission = Permission::All(vec![Permission::READ_NODES, Permission::OwnNode(node.id)]);
    add(&mut all, calls::RegisterJob::new(job().into()), false);
    add(&mut all, calls::ReportAllocs::new(node.id, vec![Default::default()]), false);
    add(&mut all, calls::RegisterNode::new(node.into()), false);
    add(&mut all, calls::Authorise::new(permission), false);
    add(&mut all, calls::ListJobs::new(Default::default()), false);
    add(&mut all, calls::PutToken::new(Default::default()), false);
    add(&mut all, calls::FollowEvents::new(vec![("Job".into(), "*".into())]), false);
    let key = VariableKey::new("default", "a/b");
    add(&mut all, calls::ChangeVariable::new(key, VariableAction::Put(items)), false);
    add(&mut all, calls::RaftMessages::new(Default::default()), true);
    all
});

static ANSWERS: LazyLock<[Conversation; 3]> = LazyLock::new(|| {
    let mut record = JobRecord::default();
    let spec = JobVersion { job: job(), ..JobVersion::default() };
    record.current.spec = spec.into();
    let subjects = [
        Subject::Job(record.into()),
        Subject::Node(testing::node(1).into()),
        Subject::Eval(Evaluation::default().into()),
        Subject::Deployment(Arc::default()),
    ];
    let events = subjects.map(|subject| Event::new("Happened", subject)).into();
    let reply = (Kind::Data, encoded(&Events { events, ..Events::default() }));
    let meta = encoded(&Meta::default());
    let nothing = Vec::new;
    [
        vec![(Kind::Waiting, nothing()), (Kind::One, meta.clone()), reply.clone()],
        vec![(Kind::Many, meta), reply.clone(), reply, (Kind::End, nothing())],
        vec![(Kind::Error, encoded(&CallError::not_found("gone")))],
    ]
});

/// A callee says nothing or keeps the protocol, whatever it is sent.
async fn as_callee(call: Vec<u8>, is_intact: bool) {
    let mut said = Vec::new();
    let stream = tokio::io::join(Cursor::new(call), &mut said);
    let outcome = match exchange::Incoming::read(stream).await {
        Ok(Some(call)) => call.answer(&CALLS.1, Origin::default()).await,
        other => other.map(drop),
    };
    assert!(outcome.is_ok() || !is_intact, "{outcome:?}");
    let mut said = said.as_slice();
    while !said.is_empty() {
        match frame::read(&mut said, u32::MAX).await.unwrap() {
            (Kind::Waiting, _) => {}
            (kind, bytes) => {
                let refusal = codec::decode::<CallError>(&bytes).unwrap();
                assert_eq!((kind, said), (Kind::Error, &[][..]));
                assert!(refusal.kind() == ErrorKind::Denied || !is_intact, "{refusal}");
            }
        }
    }
}

async fn as_caller(answer: Vec<u8>, is_intact: bool) {
    let stream = tokio::io::join(Cursor::new(answer), tokio::io::sink());
    let request = Request::new(calls::FollowEvents::new(Vec::new()), Options::default());
    let reading = async {
        let payloads = match exchange::call(stream, request, u32::MAX, ()).await?.body {
            Body::One(payload) => vec![payload],
            Body::Many(payloads) => payloads.try_collect().await?,
        };
        for payload in payloads {
            assert_passes_on(&payload.into_value::<Events>()?);
        }
        Ok::<(), CallError>(())
    };
    if let Err(error) = reading.await {
        assert!(error.kind() == ErrorKind::NotFound || !is_intact, "{error}");
    }
}

/// A greeting, two streams with `call` in each, a window update, a ping and a reset.
fn connection(call: &[u8]) -> Vec<u8> {
    let header = |kind: u8, flags: u8, stream: u8, length: usize| {
        [[0, kind, 0, flags], [0, 0, 0, stream], (length as u32).to_be_bytes()].concat()
    };
    let (start, rest) = call.split_at(call.len().min(20));
    let parts = [
        b"DROVER\x01".to_vec(),
        [&header(0, 1, 1, start.len()), start].concat(),
        [&header(0, 1, 3, start.len()), start].concat(),
        header(1, 0, 1, 4096),
        header(2, 1, 0, 7),
        header(0, 8, 3, 0),
        [&header(0, 4, 1, rest.len().min(64)), &rest[..rest.len().min(64)]].concat(),
    ];
    parts.concat()
}

/// A connection ends with its bytes, and is not opened without the greeting.
async fn as_listener(wire: Vec<u8>) {
    let is_greeted = wire.len() > 6 && wire.starts_with(b"DROVER");
    let socket = Box::new(tokio::io::join(Cursor::new(wire), tokio::io::sink()));
    let opened = Connection::open(
        socket,
        Origin::default(),
        Some(Arc::new(Router::new())),
        Default::default(),
    )
    .await;
    assert_eq!(opened.is_ok(), is_greeted);
    if let Ok((connection, driver)) = opened {
        let _well_or_not = driver.await;
        assert!(crate::Handler::is_closed(&*connection));
    }
}

fn address(number: u8) -> SocketAddr {
    ([127, 0, 0, 1], u16::from(number)).into()
}

/// Three servers that meet and of which one leaves, with the packet at `victim` damaged on its way.
fn gossip(victim: Pick, is_inside: bool, edits: &[Edit]) {
    let server = |number: u8| {
        let card = ServerCard { id: number.into(), name: number.to_string(), ..Default::default() };
        Swim::new(Identity::new(address(number), &card), Envelope::new(&[], false))
    };
    let mut servers = [0, 1, 2].map(server);
    let plain = Envelope::new(&[], false);
    let victim = victim.index(24);
    let mut sent = 0;
    for (swim, _) in &mut servers[1..] {
        swim.greet(address(0), tokio::sync::oneshot::channel().0);
    }
    for round in 0..12 {
        for number in 0..3 {
            let swim = &mut servers[usize::from(number)].0;
            match (round, number) {
                (8, 2) => swim.leave(),
                (9.., 2) => continue,
                _ => drop(swim.fire_next_timers()),
            }
            swim.carry_out();
            for (mut datagram, to) in std::mem::take(&mut swim.outbox) {
                datagram = match plain.open(&datagram).unwrap() {
                    _ if sent != victim => datagram,
                    Packet::Swim(bytes) if is_inside => {
                        plain.seal(&Packet::Swim(damaged(&bytes, edits))).remove(0)
                    }
                    _ => damaged(&datagram, edits),
                };
                sent += 1;
                if let Some((swim, _)) = servers.get_mut(usize::from(to.port())) {
                    let _may_be_passed_over = swim.receive(&datagram, address(number));
                    swim.carry_out();
                }
            }
        }
    }
    for (number, (_, members)) in (0..).zip(&servers[..2]) {
        let is_itself = |member: &crate::Member| member.address == address(number);
        assert_eq!(members.borrow().iter().filter(|member| is_itself(member)).count(), 1);
    }

    let sealed = Envelope::new(&[drover_model::Secret::new("key")], false);
    let datagram = sealed.seal(&Packet::Who { one_time_token: 1 }).remove(0);
    let forged = damaged(&datagram, edits);
    assert_eq!(forged == datagram, sealed.open(&forged).is_ok());
}

#[test]
fn frames() {
    let seed = std::env::var("DROVER_FUZZ").map_or(1, |seed| seed.parse().unwrap());
    let mut config =
        Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = 400;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let cases = (
        any::<Pick>(),
        prop::option::weighted(0.7, any::<Pick>()),
        prop::collection::vec(any::<Edit>(), 0..4),
    );
    let outcome = TestRunner::new(config).run(&cases, |(which, only, edits)| {
        let call = which.get(&CALLS.0);
        let each_side = async {
            as_callee(on_the_wire(call, only, &edits), edits.is_empty()).await;
            as_caller(on_the_wire(which.get(&*ANSWERS), only, &edits), edits.is_empty()).await;
            as_listener(damaged(&connection(&on_the_wire(call, None, &[])), &edits)).await;
        };
        let in_time = async { tokio::time::timeout(Duration::from_secs(60), each_side).await };
        prop_assert!(runtime.block_on(in_time).is_ok(), "it hangs");
        gossip(which, only.is_some(), &edits);
        Ok(())
    });
    outcome.unwrap();
}
