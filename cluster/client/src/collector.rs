//! Removing the folders of allocations that have ended, when room runs short.

use std::sync::Arc;

use drover_alloc_runner::AllocRunner;

use crate::client::Core;
use crate::machine::Disk;

pub(crate) async fn keep_tidy(core: Arc<Core>) {
    let config = &core.config;
    loop {
        let _either_way = tokio::time::timeout(
            config.collect_interval.as_duration(),
            core.outbox.ended.notified(),
        )
        .await;
        let mut count = core.runners.all().len();
        for runner in ended(&core) {
            let disk = Disk::of(&config.alloc_dir);
            let reason = match () {
                () if count > config.max_allocs => {
                    format!("the node has more than {} allocations", config.max_allocs)
                }
                () if disk.percent() > config.max_disk_usage => {
                    format!("the disk is {:.0}% full", disk.percent())
                }
                () if disk.inodes_percent > config.max_inode_usage => {
                    format!("{:.0}% of the inodes are used", disk.inodes_percent)
                }
                () => break,
            };
            tracing::info!("removing the files of allocation {}: {reason}", runner.id().short());
            remove(&core, &runner).await;
            count -= 1;
        }
    }
}

/// Those whose end the servers know of and whose data nobody waits for, oldest first.
pub(crate) fn ended(core: &Core) -> Vec<AllocRunner> {
    let (mut ended, live): (Vec<_>, Vec<_>) =
        core.runners.all().into_iter().partition(|runner| runner.report().status.is_terminal());
    let awaited: Vec<_> = live
        .iter()
        .filter(|runner| runner.report().status == drover_model::ClientStatus::Pending)
        .filter_map(|runner| runner.alloc().history().previous)
        .collect();
    ended.retain(|runner| !core.outbox.holds(runner.id()) && !awaited.contains(&runner.id()));
    ended.sort_by_cached_key(|runner| {
        runner.report().tasks.iter().filter_map(|task| task.finished_at).max()
    });
    ended
}

pub(crate) async fn remove(core: &Core, runner: &AllocRunner) {
    core.runners.forget(runner.id());
    if let Err(error) = runner.destroy().await {
        tracing::warn!("cannot remove allocation {}: {error}", runner.id());
    }
}
