//! Raft and heartbeats go on, whatever occupies the other threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use drover_model::{Diagnostic, Job, Secret, testing};
use drover_rpc::calls::{Heartbeat, RegisterJob, RegisterNode};
use drover_rpc::{Credential, Dialer, Peer};
use drover_server::{Admission, Server, ServerBuilder};
use drover_state::State;
use futures_util::FutureExt;
use tokio::task::JoinSet;

use crate::harness::{gossip_of, start_with, until, voters};

/// The leader first.
async fn three(builder: ServerBuilder) -> Vec<Server> {
    let mut servers = vec![start_with(builder.clone(), "first", |_| {}).await];
    for name in ["second", "third"] {
        let join = gossip_of(&servers[0]).await;
        let joining = start_with(builder.clone(), name, |config| {
            config.join = join;
            config.bootstrap_expect = 0;
        });
        servers.push(joining.await);
    }
    until(async || voters(&servers[0]).await, 3).await;
    until(async || servers.iter().any(Server::is_leader), true).await;
    servers.sort_by_key(|server| !server.is_leader());
    servers
}

fn job(name: &str) -> RegisterJob {
    RegisterJob::new(testing::service_job(name).count(0).build().into())
}

async fn dial(server: &Server) -> Peer {
    Dialer::new().dial(server.rpc_address(), "global").await.unwrap()
}

/// All three servers are on the one thread of this test's runtime.
#[tokio::test]
async fn raft_goes_on_while_the_runtime_is_blocked() {
    let servers = three(Server::builder()).await;
    let all_have =
        |jobs| servers.iter().all(|server| server.store().snapshot().sizes().jobs == jobs);
    servers[0].peer().call(job("before")).await.unwrap();
    until(async || all_have(1), true).await;

    let (peer, started) = (servers[0].peer(), Instant::now());
    let mut writing = peer.call(job("meanwhile")).boxed();
    while !all_have(2) {
        assert!(started.elapsed().as_secs() < 60, "the write was not replicated");
        if let Some(answer) = tokio::task::unconstrained(&mut writing).now_or_never() {
            answer.unwrap();
            writing = std::future::pending().boxed();
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Keeps the thread of each submission for as long as the test holds the lock.
#[derive(Clone, Default)]
struct Blocking(Arc<(RwLock<()>, AtomicUsize)>);

impl Admission for Blocking {
    fn admit(&self, _: &mut Job, _: &State) -> Vec<Diagnostic> {
        self.0.1.fetch_add(1, Ordering::Relaxed);
        drop(self.0.0.read());
        Vec::new()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn heartbeats_are_answered_while_requests_hold_all_their_threads() {
    let blocking = Blocking::default();
    let servers = three(Server::builder().admission(blocking.clone())).await;
    let id = testing::node(1).id;
    // By way of a follower, on the same connection as the requests.
    let user = dial(&servers[1]).await;
    let node = user.clone().with_credential(Credential::Node(id, Secret::new("secret")));
    node.call(RegisterNode::new(testing::node(1).into())).await.unwrap();

    let (held, threads) =
        (blocking.0.0.write(), std::thread::available_parallelism().unwrap().get());
    let mut submissions = JoinSet::new();
    // A blocked thread keeps the task that it has woken last, so one each may not be enough.
    while blocking.0.1.load(Ordering::Relaxed) < threads && submissions.len() < 64 * threads {
        let (user, call) = (user.clone(), job(&format!("job-{}", submissions.len())));
        submissions.spawn(async move { user.call(call).await });
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(blocking.0.1.load(Ordering::Relaxed) > 0);
    for _ in 0..10 {
        node.call(Heartbeat::new(id)).await.unwrap();
    }

    drop(held);
    assert!(submissions.join_all().await.iter().all(Result::is_ok));
}

struct Broken;

impl Admission for Broken {
    fn admit(&self, _: &mut Job, _: &State) -> Vec<Diagnostic> {
        panic!("the admission step is broken")
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_a_call_from_another_agent_stops_the_server() {
    let builder = Server::builder().admission(Broken);
    let server = start_with(builder, "only", |_| {}).await;
    dial(&server).await.call(job("web")).await.unwrap_err();
    let failure = tokio::time::timeout(Duration::from_secs(60), server.failed()).await.unwrap();
    assert!(failure.to_string().contains("the admission step is broken"), "{failure}");
}
