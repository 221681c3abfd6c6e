//! Garbage collection: removes the folders of ended allocations when the node is short of room.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use drover_alloc_runner::AllocRunner;
use drover_model::{AllocId, ClientStatus};
use drover_rpc::calls::WantedDisks;

use crate::client::Core;
use crate::machine::Disk;

/// How long to wait for the servers to say which ephemeral disks are still needed.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn keep_tidy(core: Arc<Core>) {
    loop {
        let _either_way = tokio::time::timeout(
            core.config.collect_interval.as_duration(),
            core.outbox.ended.notified(),
        )
        .await;
        let mut count = core.runners.all().len();
        if shortage(&core, count).is_none() {
            continue;
        }
        for runner in removable(&core).await {
            let Some(reason) = shortage(&core, count) else { break };
            tracing::info!("removing the files of allocation {}: {reason}", runner.id().short());
            remove(&core, &runner).await;
            count -= 1;
        }
    }
}

/// What is short on a node with `count` allocations.
fn shortage(core: &Core, count: usize) -> Option<String> {
    let config = &core.config;
    let disk = Disk::of(&config.alloc_dir);
    if count > config.max_allocs {
        Some(format!("the node has more than {} allocations", config.max_allocs))
    } else if disk.percent() > config.max_disk_usage {
        Some(format!("the disk is {:.0}% full", disk.percent()))
    } else if disk.inodes_percent > config.max_inode_usage {
        Some(format!("{:.0}% of the inodes are used", disk.inodes_percent))
    } else {
        None
    }
}

/// Whether the allocation has ended, and the servers know.
pub(crate) fn has_ended(core: &Core, runner: &AllocRunner) -> bool {
    runner.report().status.is_terminal() && !core.outbox.holds(runner.id())
}

/// The ended allocations whose data no replacement needs, oldest first.
pub(crate) async fn removable(core: &Core) -> Vec<AllocRunner> {
    let mut ended = core.runners.all();
    ended.retain(|runner| has_ended(core, runner));
    let wanted = wanted(core, &ended).await;
    ended.retain(|runner| !wanted.contains(&runner.id()));
    ended.sort_by_cached_key(|runner| {
        runner.report().tasks.iter().filter_map(|task| task.finished_at).max()
    });
    ended
}

/// Those of `ended` whose data a replacement may still take over. Only the servers know of one that
/// is delayed, blocked or on another node, so without their answer every sticky disk counts.
pub(crate) async fn wanted(core: &Core, ended: &[AllocRunner]) -> HashSet<AllocId> {
    let sticky =
        ended.iter().filter(|runner| runner.alloc().group().ephemeral_disk.is_carried_over());
    let mut wanted: Vec<AllocId> = sticky.map(AllocRunner::id).collect();
    if !wanted.is_empty() {
        let asking = core.servers.call(WantedDisks::new(core.id, wanted.clone()));
        match tokio::time::timeout(PATIENCE, asking).await {
            Ok(Ok(answer)) => wanted = answer,
            Ok(Err(error)) => tracing::debug!("keeping every sticky disk: {error}"),
            Err(_) => tracing::debug!("keeping every sticky disk: no server has answered"),
        }
    }
    let runners = core.runners.all();
    let pending = runners.iter().filter(|runner| runner.report().status == ClientStatus::Pending);
    pending.filter_map(|runner| runner.alloc().history().previous).chain(wanted).collect()
}

pub(crate) async fn remove(core: &Core, runner: &AllocRunner) {
    core.runners.forget(runner);
    destroy(runner).await;
}

pub(crate) async fn destroy(runner: &AllocRunner) {
    if let Err(error) = runner.destroy().await {
        tracing::warn!("cannot remove allocation {}: {error}", runner.id());
    }
}
