//! Registers a job in a log on disk. Each run finds the earlier runs' versions.
//!
//! `cargo run -p drover-state --example durable_store -- FOLDER`

use drover_model::{RequestId, Timestamp, testing};
use drover_state::command::RegisterJob;
use drover_state::raft::{Config, FileStore, NoPeers, Replica, ServerId};
use drover_state::{Request, Writer};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).ok_or("give a folder for the log")?;
    let id = ServerId::new(1).ok_or("an id is not 0")?;
    let writer = Writer::new();
    let store = writer.store().clone();
    let replica = Replica::start(
        Config::new(id).bootstrap([(id, "here")]),
        writer,
        FileStore::open(folder)?,
        NoPeers,
    )?;
    replica.status().wait_for(|status| status.ready).await?;

    let now = Timestamp::now();
    let job = testing::service_job("clock").env("STARTED", &now.as_nanos().to_string()).build();
    let request =
        Request::new(RequestId::random(&mut rand::rng()), now, RegisterJob::new(job.clone()));
    let applied = replica.propose(request.to_entry()?).await?.1?;
    println!("write {} is on disk, with evaluation {}", applied.index, applied.evals[0]);

    for version in store.snapshot().job(&job.key()).into_iter().flat_map(|job| job.versions()) {
        println!("version {} came with write {}", version.spec.version, version.spec.index);
    }
    replica.shutdown().await;
    Ok(())
}
