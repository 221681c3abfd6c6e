//! Several servers on the in-memory network.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drover_state::raft::*;

use super::list::{Server, id, soon};

fn join(network: &MemoryNetwork, number: u64, founders: &[u64]) -> Server {
    let config = Config::new(id(number)).snapshot_after_bytes(1000);
    let config = config.bootstrap(founders.iter().map(|n| (id(*n), format!("server-{n}"))));
    let transport = network.transport(id(number));
    let server = Server::start(config, MemoryStore::default(), transport).unwrap();
    network.attach(&server.replica);
    server
}

/// Waits for one of `servers` to lead, and takes it out.
async fn take_leader(servers: &mut Vec<Server>) -> Server {
    soon(async {
        loop {
            match servers.iter().position(|server| server.replica.status().borrow().ready) {
                Some(leader) => return servers.remove(leader),
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    })
    .await
}

async fn three(network: &MemoryNetwork) -> (Server, Vec<Server>) {
    let mut servers = (1..=3).map(|number| join(network, number, &[1, 2, 3])).collect();
    (take_leader(&mut servers).await, servers)
}

#[tokio::test]
async fn followers_get_every_write_and_point_to_the_leader() {
    let (leader, followers) = three(&MemoryNetwork::default()).await;

    let written = leader.write(20).await;

    leader.replica.read_barrier().await.unwrap();
    for follower in followers {
        follower.until_it_holds(&written).await;
        let Err(ProposeError::NotLeader { leader: hint, .. }) = follower.replica.propose("").await
        else {
            panic!("a follower took a proposal")
        };
        assert_eq!(hint, Some(leader.replica.id()));
    }
}

#[tokio::test]
async fn a_leader_that_is_cut_off_answers_nothing_and_later_catches_up() {
    let network = MemoryNetwork::default();
    let (old, mut others) = three(&network).await;
    let before = old.write(5).await;

    network.isolate(old.replica.id());
    let (write, read) = tokio::join!(old.replica.propose("lost"), old.replica.read_barrier());
    let after = take_leader(&mut others).await.write(100).await;
    network.heal();

    assert!(matches!(write, Err(ProposeError::OutcomeUnknown)), "{write:?}");
    assert!(matches!(read, Err(ReadError::NotLeader { .. })), "{read:?}");
    assert!(after.starts_with(&before) && after.len() == 105);
    old.until_it_holds(&after).await;
}

#[tokio::test]
async fn a_new_server_learns_is_promoted_and_replaces_the_founder() {
    let network = MemoryNetwork::default();
    let founder = join(&network, 1, &[1]);
    founder.write(50).await;

    founder.replica.add_learner(id(2), "server-2").await.unwrap();
    let early = founder.replica.promote(id(2)).await.unwrap_err();
    assert!(early.to_string().contains("has not caught up"), "{early}");
    let successor = join(&network, 2, &[]);
    successor.until_it_holds(&founder.write(1).await).await;
    while soon(founder.replica.promote(id(2))).await.is_err() {}
    assert_eq!(founder.replica.transfer_leadership(Some(id(2))).await.unwrap(), id(2));
    successor.until(|status| status.ready).await;
    successor.replica.remove(id(1)).await.unwrap();
    founder.replica.shutdown().await;

    assert_eq!(successor.write(1).await.len(), 52);
    let members = successor.replica.status().borrow().members.clone();
    assert_eq!(members.values().map(|member| &member.address).collect::<Vec<_>>(), ["server-2"]);
}

#[tokio::test]
async fn a_leader_hands_over_as_it_shuts_down() {
    let (leader, mut others) = three(&MemoryNetwork::default()).await;
    let written = leader.write(3).await;

    leader.replica.shutdown().await;

    assert!(others.iter().any(|other| other.replica.status().borrow().role == Role::Leader));
    assert_eq!(*take_leader(&mut others).await.lines.borrow(), written);
}

/// Loses every large message of entries, and counts those and the messages of the other kind.
struct SlowForEntries<T>(T, Arc<[AtomicUsize; 2]>);

impl<T: Transport> Transport for SlowForEntries<T> {
    fn send(&self, to: ServerId, message: Vec<u8>) {
        assert!(message.len() < 1000);
        self.1[0].fetch_add(1, Ordering::Relaxed);
        self.0.send(to, message);
    }

    fn send_entries(&self, to: ServerId, message: Vec<u8>) {
        match message.len() {
            ..1000 => self.0.send(to, message),
            _ => _ = self.1[1].fetch_add(1, Ordering::Relaxed),
        }
    }

    fn send_snapshot(&self, to: ServerId, snapshot: &mut (dyn Read + Send)) -> io::Result<()> {
        self.0.send_snapshot(to, snapshot)
    }
}

#[tokio::test]
async fn heartbeats_pass_a_large_entry_and_do_not_each_bring_a_copy_of_it() {
    let (network, counts) = (MemoryNetwork::default(), Arc::<[AtomicUsize; 2]>::default());
    let start = |number| {
        let config = Config::new(id(number)).bootstrap([(id(1), ""), (id(2), "")]);
        let transport = SlowForEntries(network.transport(id(number)), Arc::clone(&counts));
        let server = Server::start(config, MemoryStore::default(), transport).unwrap();
        network.attach(&server.replica);
        server
    };
    let leader = take_leader(&mut vec![start(1), start(2)]).await;

    let heartbeats_and_answers = async {
        while counts[0].load(Ordering::Relaxed) < 80 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        answer = leader.replica.propose("x".repeat(1 << 20)) => panic!("{answer:?}"),
        () = soon(heartbeats_and_answers) => {}
    }

    assert!((2..8).contains(&counts[1].load(Ordering::Relaxed)), "{counts:?}");
}
