//! The stores on disk under lost and torn writes, at every sync that they make.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use drover_state::raft::{FileStore, LogStore};

use super::disk::Disk;

/// The store makes these folders too.
const FOLDER: &str = "server/raft";

type Open<S> = fn(PathBuf) -> io::Result<S>;

/// What a store has been told, and must hold.
#[derive(Clone, Debug, Default)]
struct Told {
    records: Range<u64>,
    snapshot: Option<u64>,
}

/// Appends records of up to `largest` bytes, and compacts after every fourth.
struct Trial<S> {
    open: Open<S>,
    largest: usize,
    disk: Disk,
    told: Told,
    cuts: usize,
}

impl<S: LogStore> Trial<S> {
    fn new(open: Open<S>, largest: usize, disk: Disk) -> Self {
        Self { open, largest, disk, told: Told::default(), cuts: 0 }
    }

    /// They do not compress, and no two sectors are alike.
    fn bytes(&self, number: u64) -> Vec<u8> {
        let mut rng = <rand::rngs::SmallRng as rand::SeedableRng>::seed_from_u64(number);
        let mut block = [0; 4099];
        rand::Rng::fill_bytes(&mut rng, &mut block);
        let length = self.largest / (1 + number as usize % 3);
        block.repeat(length / block.len() + 1)[..length].to_vec()
    }

    /// Opens the store, and goes on until it has had `count` records or fails.
    fn run(&mut self, count: u64) -> io::Result<()> {
        let store = (self.open)(self.disk.path().join(FOLDER))?;
        // A record whose sync has failed counts from now on, if it is there.
        let held = store.load()?;
        let mut told = self.told.clone();
        if held.last().is_some_and(|last| *last == self.bytes(told.records.end)) {
            told = next(&told);
        }
        self.settle(told);
        while self.told.records.end < count {
            let number = self.told.records.end;
            if number % 4 == 3 {
                store.write_snapshot(number, &mut |out| out.write_all(&self.bytes(number)))?;
                self.settle(Told { snapshot: Some(number), ..self.told.clone() });
            }
            let told = next(&self.told);
            store.append(number, self.bytes(number), told.records.start)?;
            self.settle(told);
            store.remove_snapshots_before(self.told.snapshot.unwrap_or(0))?;
        }
        Ok(())
    }

    /// A power cut during a write may leave it done or undone. One after it must leave it done.
    fn settle(&mut self, told: Told) {
        self.judge(&[self.told.clone(), told.clone()]);
        self.disk.cut_power();
        self.judge(std::slice::from_ref(&told));
        self.told = told;
    }

    fn judge(&mut self, allowed: &[Told]) {
        for cut in self.disk.take_cuts() {
            self.cuts += 1;
            if let Err(error) = self.recover(cut.path(), allowed) {
                panic!("after power cut {}, which may leave {allowed:?}: {error}", self.cuts);
            }
        }
    }

    fn recover(&self, copy: &Path, allowed: &[Told]) -> io::Result<()> {
        let store = (self.open)(copy.join(FOLDER))?;
        let held = store.load()?;
        let is_held = |told: &&Told| {
            held.len() == told.records.clone().count()
                && told.records.clone().zip(&held).all(|(number, held)| *held == self.bytes(number))
        };
        let wrong = || io::Error::other(format!("it holds {} other records", held.len()));
        let told = allowed.iter().find(is_held).ok_or_else(wrong)?;
        if let Some(index) = told.snapshot {
            let mut snapshot = Vec::new();
            store.read_snapshot(index)?.read_to_end(&mut snapshot)?;
            assert!(snapshot == self.bytes(index), "snapshot {index} is damaged");
        }
        store.append(told.records.end, b"and it goes on".to_vec(), told.records.start)?;
        drop(store);
        assert_eq!((self.open)(copy.join(FOLDER))?.load()?.len(), held.len() + 1);
        Ok(())
    }
}

fn next(told: &Told) -> Told {
    let number = told.records.end;
    let keep_from = if number % 4 == 3 { number - 1 } else { told.records.start };
    Told { records: keep_from..number + 1, ..told.clone() }
}

fn survives<S: LogStore>(open: Open<S>, largest: usize, count: u64, cuts_per_sync: usize) {
    let seed = std::env::var("DROVER_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut trial = Trial::new(open, largest, Disk::new(seed, cuts_per_sync));
    trial.run(count / 2).unwrap();
    trial.run(count).unwrap();
    assert!(trial.cuts > 2 * count as usize * cuts_per_sync, "the store's syncs were not seen");
}

#[test]
fn files_keep_what_they_acknowledged() {
    survives(FileStore::open, 3000, 10, 6);
}

#[test]
fn files_keep_it_while_they_are_begun_and_removed() {
    survives(FileStore::open, 3 << 20, 8, 2);
}

/// Runs `test`, which is the body of the calling test, in a process of its own with no `PATH`.
///
/// At each start sled runs the program `sync`, which waits for all the machine's disks, and whose
/// work a test could not see. Its lock would also linger in the children of other tests.
#[cfg(feature = "sled")]
pub(super) fn isolated(test: impl FnOnce()) {
    if std::env::var_os("PATH").is_some_and(|path| path == "/nowhere") {
        return test();
    }
    let thread = std::thread::current();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let ran =
        again.args([thread.name().unwrap(), "--exact"]).env("PATH", "/nowhere").output().unwrap();
    let said = String::from_utf8_lossy(&ran.stdout);
    assert!(ran.status.success() && said.contains("1 passed"), "{said}");
}

#[test]
#[cfg(feature = "sled")]
fn sled_keeps_what_it_acknowledged() {
    isolated(|| survives(drover_state::raft::SledStore::open, 3000, 10, 2));
}

/// What a killed process had written looks durable to the next, and is not.
#[test]
fn files_keep_it_when_a_killed_server_has_left_something_unsynced() {
    for syncs in 0.. {
        let mut trial = Trial::new(FileStore::open, 3000, Disk::new(1, 1));
        trial.disk.fail_after(syncs);
        if trial.run(5).is_ok() {
            return assert!(syncs > 5);
        }
        trial.run(5).unwrap();
    }
}
