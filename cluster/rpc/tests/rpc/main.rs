//! Calls over a real connection.

mod joining;

use std::sync::Arc;

use drover_model::{Secret, testing};
use drover_rpc::calls::{Chunk, GetLeader, ListRegions, ReadLog, RestoreSnapshot, ValidateJob};
use drover_rpc::{
    CallError, Credential, Dialer, ErrorKind, Listener, Options, Peer, Request, Router,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

async fn connect(router: Router) -> Peer {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap().to_string();
    tokio::spawn(Listener::new(socket).serve(Peer::new(router)));
    Dialer::new().dial(&address, "global").await.unwrap()
}

#[tokio::test]
async fn the_callee_can_call_back_and_an_unknown_call_is_named() {
    let server = connect(Router::new().on(|call: GetLeader, context| async move {
        context.origin.callback.unwrap().call(call).await
    }))
    .await;
    let server = server.with_callback(&Peer::new(
        Router::new().on(|_: GetLeader, _| async { Ok("from the caller".to_owned()) }),
    ));
    assert_eq!(server.call(GetLeader::new()).await.unwrap(), "from the caller");
    assert_eq!(server.call(ListRegions::new()).await.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn streams_go_both_ways_and_end_with_their_error() {
    let router = Router::new()
        .on_stream(|_: ReadLog, _| async {
            Ok(stream::iter([Ok(Chunk::default()), Err(CallError::not_found("rotated away"))]))
        })
        .on(|_: RestoreSnapshot, context| async {
            Ok(drover_model::Index(context.upload.unwrap().try_concat().await?.len() as u64))
        });
    let server = connect(router).await;
    let items: Vec<_> = server
        .stream(ReadLog::new(Default::default(), "main".into()), Options::default())
        .await
        .unwrap()
        .collect()
        .await;
    assert!(matches!(&items[..], [Ok(_), Err(error)] if error.to_string() == "rotated away"));
    let upload = stream::repeat(Ok(vec![7; 1 << 20])).take(5).boxed();
    let answer = server
        .send(Request::new(RestoreSnapshot::new(), Options::default()).with_upload(Some(upload)))
        .await
        .unwrap();
    assert_eq!(answer.into_answer::<RestoreSnapshot>().unwrap().reply.0, 5 << 20);
}

#[tokio::test]
async fn a_job_arrives_as_it_was_sent_unless_it_is_nested_without_end() {
    let job = |depth: usize| {
        let nested = (0..depth).fold(
            json!([null, true, -1, 0.5, u64::MAX, "é", {}]),
            |inner, _| json!({ "in": inner }),
        );
        Arc::new(
            testing::service_job("web")
                .dynamic_port("http")
                .task(|task| drop(task.config.insert("deep".into(), nested.clone())))
                .build(),
        )
    };
    let server = connect(Router::new().on(move |call: ValidateJob, _| async move {
        if call.job == job(60) { Ok(Vec::new()) } else { Err(CallError::internal("it differs")) }
    }))
    .await;
    assert!(
        server
            .call(ValidateJob::new(job(200)))
            .await
            .unwrap_err()
            .to_string()
            .contains("nested too deeply")
    );
    assert_eq!(server.call(ValidateJob::new(job(60))).await.unwrap(), []);
}

#[tokio::test]
async fn what_is_too_large_to_send_is_refused_and_spares_the_connection() {
    let router = Router::new().on(|_: GetLeader, _| async { Ok("here".to_owned()) });
    let server = connect(router).await;

    let bearer =
        server.clone().with_credential(Credential::Token(Secret::new("x".repeat(1 << 16))));
    let long_token = bearer.call(GetLeader::new()).await.unwrap_err();
    let job = testing::service_job("web").env("BALLAST", &"x".repeat(32 << 20)).build();
    let large_job = server.call(ValidateJob::new(job.into())).await.unwrap_err();

    for (refusal, limit) in [(long_token, "65536 bytes"), (large_job, "33554432 bytes")] {
        assert_eq!(refusal.kind(), ErrorKind::Invalid);
        assert!(refusal.to_string().contains(limit), "{refusal}");
    }
    assert_eq!(server.call(GetLeader::new()).await.unwrap(), "here");
}

#[tokio::test]
async fn an_address_gets_only_so_many_connections() {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap().to_string();
    tokio::spawn(Listener::new(socket).max_per_address(Some(1)).serve(Peer::new(Router::new())));
    let dial = async || Dialer::new().dial(&address, "global").await;

    let first = dial().await.unwrap();
    assert_eq!(dial().await.unwrap_err().kind(), ErrorKind::Unreachable);

    drop(first);
    let freed = async {
        while dial().await.is_err() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), freed).await.unwrap();
}
