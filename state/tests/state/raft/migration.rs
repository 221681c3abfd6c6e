//! Moving a log between the backends.

use std::fs;
use std::path::Path;

use drover_state::raft::LogBackend::{Sled, Wal};
use drover_state::raft::*;

use super::disk::Disk;
use super::list::{List, Server, id};
use super::power_cuts::isolated;

/// Starts a group of one, which writes `count` lines of `size` bytes. Returns its term.
fn write(folder: &Path, backend: LogBackend, count: usize, size: usize, snapshot_at: u64) -> u64 {
    let config = Config::new(id(1)).bootstrap([(id(1), "here")]).snapshot_after_bytes(snapshot_at);
    let server = Server::start(config, backend.open(folder).unwrap(), NoPeers).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        for number in 0..count {
            server.replica.propose(number.to_string() + &"x".repeat(size)).await.unwrap();
        }
        let term = server.replica.status().borrow().term;
        server.replica.shutdown().await;
        term
    })
}

/// The state that the log adds up to, and the last record's server, term, vote and commit index.
fn contents(folder: &Path) -> (Vec<u8>, Vec<u8>) {
    let store = LogBackend::of_folder(folder).unwrap().expect("a log").open(folder).unwrap();
    let mut state = Vec::new();
    read_stopped(&store, List::new().0).unwrap().write_to(&mut state).unwrap();
    (state, store.load().unwrap().last().unwrap()[17..49].to_vec())
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_log_moves_both_ways_with_its_vote_snapshot_and_entries_and_goes_on() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let mut term = 0;
        for (from, to, name) in [(Wal, Sled, "sled-v1"), (Sled, Wal, "segments-v1")] {
            while term == 0 || names(&folder.join("snapshots")).is_empty() {
                term = write(folder, from, 30, 100, 1000);
            }
            // More than fits in one record of the copy.
            let later_term = write(folder, from, 8, 400_000, 1 << 30);
            assert!(later_term > term);
            term = later_term;
            let before = contents(folder);

            assert_eq!(migrate(folder, to).unwrap(), from);
            assert_eq!(migrate(folder, to).unwrap(), to);

            assert_eq!(names(folder), [name, "snapshots"]);
            assert!(contents(folder) == before);
            assert!(from.open(folder).is_err());
            // Compaction must make sense of the copy's records.
            write(folder, to, 30, 100, 1000);
            assert!(contents(folder).0.starts_with(&before.0));
        }
    });
}

#[test]
fn a_power_cut_at_any_sync_loses_nothing_and_the_migration_can_be_run_again_either_way() {
    isolated(|| {
        for (from, to) in [(Wal, Sled), (Sled, Wal)] {
            let disk = Disk::new(1, 3);
            let folder = disk.path().join("raft");
            write(&folder, from, 3, 100, 1 << 30);
            let before = contents(&folder);
            disk.take_cuts();

            migrate(&folder, to).unwrap();
            disk.cut_power();

            let mut interrupted = 0;
            for (cut, again) in disk.take_cuts().iter().zip([to, from].into_iter().cycle()) {
                let folder = cut.path().join("raft");
                if let Err(BackendError::Interrupted) = LogBackend::of_folder(&folder) {
                    interrupted += 1;
                    assert!(from.open(&folder).is_err() && to.open(&folder).is_err());
                } else {
                    assert_eq!(contents(&folder), before);
                }
                migrate(&folder, again).unwrap();
                assert_eq!(LogBackend::of_folder(&folder).unwrap(), Some(again));
                assert_eq!((contents(&folder), names(&folder).len()), (before.clone(), 2));
            }
            assert!(interrupted > 0);
        }
    });
}

#[test]
fn a_log_that_is_missing_in_use_or_damaged_is_not_moved() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let refusal = || migrate(folder, Sled).unwrap_err().to_string();
    assert!(refusal().contains("no log"));

    let store = Wal.open(folder).unwrap();
    assert!(refusal().contains("stop the server"));

    store.append(0, vec![1; 80], 0).unwrap();
    drop(store);
    assert!(refusal().contains("damaged"));
    assert_eq!(names(folder), ["segments-v1", "snapshots"]);
}

#[test]
fn of_two_logs_that_differ_neither_is_deleted() {
    isolated(|| {
        let [folder, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        write(folder.path(), Wal, 2, 1, 1 << 30);
        write(other.path(), Sled, 1, 1, 1 << 30);
        fs::rename(other.path().join("sled-v1"), folder.path().join("sled-v1")).unwrap();

        for to in [Sled, Wal] {
            assert!(matches!(migrate(folder.path(), to), Err(BackendError::Differs { .. })));
        }
        assert_eq!(names(folder.path()), ["segments-v1", "sled-v1", "snapshots"]);
    });
}
