//! What nodes may do, and when they count as down.

use drover_model::{Index, NodeStatus, Period, Secret, testing};
use drover_rpc::calls::{Heartbeat, NodeWork, RegisterNode, ReportAllocs};
use drover_rpc::{Credential, ErrorKind, Peer};
use drover_server::{Server, ServerConfig};

use crate::harness::{gossip_of, start, until, voters};

async fn register(server: &Server, number: u32) -> Peer {
    let peer = server.peer().with_credential(Credential::Node(
        testing::node(number).id,
        Secret::new(format!("secret-{number}")),
    ));
    peer.call(RegisterNode::new(testing::node(number).into())).await.unwrap();
    peer
}

fn status(server: &Server, number: u32) -> Option<NodeStatus> {
    server.store().snapshot().node(testing::node(number).id).map(|node| node.status)
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_node_with_its_secret_speaks_for_it() {
    let server = start("only", |_| {}).await;
    let (id, _own, neighbour) =
        (testing::node(1).id, register(&server, 1).await, register(&server, 2).await);
    for other in [
        server.peer(),
        neighbour,
        server.peer().with_credential(Credential::Node(id, Secret::new("guess"))),
    ] {
        let errors = [
            other.call(Heartbeat::new(id)).await.err(),
            other.call(NodeWork::new(id, Index(0))).await.err(),
            other.call(ReportAllocs::new(id, Vec::new())).await.err(),
            other.call(RegisterNode::new(testing::node(1).into())).await.err(),
        ];
        assert_eq!(
            errors.map(|error| error.map(|error| error.kind())),
            [Some(ErrorKind::Denied); 4]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_leader_marks_down_only_the_nodes_that_have_gone_silent_on_it() {
    let first = start("first", |config| {
        config.bootstrap_expect = 3;
        config.heartbeat_grace = Period::from_secs(600);
    })
    .await;
    let join = gossip_of(&first).await;
    let impatient = |config: &mut ServerConfig| {
        config.bootstrap_expect = 3;
        config.join = join.clone();
        config.min_heartbeat_ttl = Period::from_millis(100);
        config.heartbeat_grace = Period::from_millis(100);
    };
    let others = [start("second", impatient).await, start("third", impatient).await];
    until(async || voters(&first).await, 3).await;
    let lead = drover_rpc::calls::TransferLeadership::new(first.rpc_address().into());
    until(async || first.peer().call(lead.clone()).await.is_ok() && first.is_leader(), true).await;
    register(&first, 1).await;

    first.shutdown().await;
    let late = register(&others[0], 2).await;
    until(async || status(&others[0], 2), Some(NodeStatus::Down)).await;
    assert_eq!(status(&others[0], 1), Some(NodeStatus::Ready));
    let seen = others[0].store().snapshot().node(testing::node(2).id).unwrap().events.len();
    late.call(Heartbeat::new(testing::node(2).id)).await.unwrap();
    until(
        async || {
            others[0]
                .store()
                .snapshot()
                .node(testing::node(2).id)
                .unwrap()
                .events
                .get(seen)
                .map(|event| event.message.clone())
        },
        Some("Node reregistered by heartbeat".into()),
    )
    .await;
}
