//! An auction on a Raft log, with three replicas in one process. A bid survives the loss of the leader.

use std::io::{self, Read, Write};
use std::time::Duration;

use drover_state::raft::{Config, MemoryNetwork, MemoryStore, Replica, ServerId};
use drover_state::raft::{Machine, MachineError, Position, View};

#[derive(Clone, Default)]
struct HighestBid(u64);

impl Machine for HighestBid {
    type Output = u64;
    type View = Self;

    fn apply(&mut self, _: Position, bid: &[u8]) -> Result<u64, MachineError> {
        self.0 = self.0.max(u64::from_be_bytes(bid.try_into()?));
        Ok(self.0)
    }

    fn skip(&mut self, _: Position) {}

    fn publish(&mut self) {}

    fn view(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, _: Position, snapshot: &mut dyn Read) -> Result<(), MachineError> {
        self.0 = io::read_to_string(snapshot)?.parse()?;
        Ok(())
    }
}

impl View for HighestBid {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{}", self.0)
    }
}

/// Asks each replica until one, the leader, takes the bid. A bid that is applied twice does no harm.
async fn bid(replicas: &[Replica<u64>], amount: u64) -> ServerId {
    loop {
        for replica in replicas {
            if let Ok((_, highest)) = replica.propose(amount.to_be_bytes().to_vec()).await {
                println!(
                    "server {} takes a bid of {amount}; the highest is {highest}",
                    replica.id()
                );
                return replica.id();
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ids = (1..=3).filter_map(ServerId::new);
    let network = MemoryNetwork::default();
    let mut replicas = Vec::new();
    for id in ids.clone() {
        let config = Config::new(id).bootstrap(ids.clone().map(|id| (id, "in memory")));
        let log = MemoryStore::default(); // `FileStore` keeps it on disk.
        let replica = Replica::start(config, HighestBid::default(), log, network.transport(id))?;
        network.attach(&replica);
        replicas.push(replica);
    }

    let leader = bid(&replicas, 100).await;
    network.isolate(leader);
    replicas.retain(|replica| replica.id() != leader);
    println!("server {leader} is lost");
    bid(&replicas, 70).await;
    Ok(())
}
