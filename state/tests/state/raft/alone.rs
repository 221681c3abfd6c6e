//! A group of one, and its disk.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};

use bytes::Bytes;
use drover_state::raft::*;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::list::{List, Server, id};

fn config() -> Config {
    Config::new(id(1)).bootstrap([(id(1), "here")])
}

fn open(folder: &Path) -> Result<Server, Failure> {
    Server::start(config().snapshot_after_bytes(2000), FileStore::open(folder).unwrap(), NoPeers)
}

fn snapshots(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder.join("snapshots")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Writes until the log has been compacted, which shows in the first snapshot's removal.
async fn write_past_a_snapshot(folder: &Path) -> Vec<String> {
    let server = open(folder).unwrap();
    let mut first = None;
    loop {
        let lines = server.write(10).await;
        let finished = |path: &PathBuf| path.extension().unwrap() == "snapshot";
        first = first.or(snapshots(folder).into_iter().find(finished));
        if first.as_ref().is_some_and(|first| !first.exists()) {
            server.replica.shutdown().await;
            return lines;
        }
    }
}

#[tokio::test]
async fn a_proposer_gets_its_output_and_reads_its_own_write() {
    let server = Server::start(config(), MemoryStore::default(), NoPeers).unwrap();

    let (first, _) = server.replica.propose("one").await.unwrap();
    assert_eq!(server.replica.propose("").await.unwrap(), (first + 1, 2));
    assert_eq!(*server.lines.borrow(), ["one", ""]);
}

#[tokio::test]
async fn writes_survive_compaction_and_restarts() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..3 {
        let written = write_past_a_snapshot(folder.path()).await;

        let server = open(folder.path()).unwrap();
        server.replica.read_barrier().await.unwrap();
        assert_eq!(*server.lines.borrow(), written);
        server.replica.shutdown().await;
        assert!(FileStore::open(folder.path()).unwrap().load().unwrap().len() < written.len());
    }
}

#[tokio::test]
async fn a_damaged_or_newer_snapshot_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    write_past_a_snapshot(folder.path()).await;
    let files = snapshots(folder.path()).into_iter().map(|path| (fs::read(&path).unwrap(), path));
    let files: Vec<_> = files.collect();
    let refusal = |harm: fn(&mut Vec<u8>)| {
        for (mut bytes, path) in files.clone() {
            harm(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        open(folder.path()).err().unwrap().to_string()
    };

    assert!(refusal(|bytes| bytes[30] ^= 1).contains("fails its checksum"));
    assert!(refusal(|bytes| bytes.truncate(bytes.len() - 8)).contains("cut short"));
    assert!(refusal(|bytes| bytes[15] = 2).contains("in format 2"));
}

#[tokio::test]
async fn a_damaged_newer_or_foreign_log_is_refused() {
    let store = MemoryStore::default();
    let server = Server::start(config(), store.clone(), NoPeers).unwrap();
    server.write(3).await;
    server.replica.shutdown().await;
    let refusal = |config, harm: fn(&mut Vec<Vec<u8>>)| {
        let mut records = store.load().unwrap().into_iter().map(Vec::from).collect();
        harm(&mut records);
        let copy = MemoryStore::default();
        (0..).zip(records).for_each(|(number, record)| copy.append(number, record, 0).unwrap());
        Server::start(config, copy, NoPeers).err().unwrap().to_string()
    };

    assert!(refusal(config(), |log| log[1][20] ^= 1).contains("fails its checksum"));
    assert!(refusal(config(), |log| _ = log.remove(1)).contains("record 1 is missing"));
    assert!(refusal(config(), |log| _ = log.remove(0)).contains("gap"));
    assert!(refusal(config(), |log| log[1][0] = 2).contains("in format 2"));
    assert!(refusal(Config::new(id(2)), |_| ()).contains("belongs to server 1"));
}

#[test]
fn a_newer_folder_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("segments-v2")).unwrap();

    assert!(FileStore::open(folder.path()).err().unwrap().to_string().contains("in format 2"));
}

#[tokio::test]
async fn a_command_that_the_machine_cannot_read_stops_the_replica() {
    let server = Server::start(config(), MemoryStore::default(), NoPeers).unwrap();

    let error = server.replica.propose(vec![0xff]).await.unwrap_err();

    assert!(error.to_string().contains("at index 3: invalid utf-8"), "{error}");
    assert!(server.until(|status| status.role == Role::Stopped).await.failure.is_some());
}

#[tokio::test]
async fn garbage_from_a_peer_is_refused_and_harms_nothing() {
    let server = Server::start(config(), MemoryStore::default(), NoPeers).unwrap();

    for garbage in [&[][..], &[1], &[9, 9], &[1, 0xff, 0xff], &[0xff; 64]] {
        assert!(server.replica.receive(garbage).is_err());
        assert!(server.replica.install_snapshot(garbage).is_err());
    }
    assert_eq!(server.write(1).await, ["line 0"]);
}

/// A store whose every append waits to be told its outcome.
struct Gated(MemoryStore, Mutex<mpsc::Receiver<io::Result<()>>>);

impl LogStore for Gated {
    fn load(&self) -> io::Result<Vec<Bytes>> {
        self.0.load()
    }

    fn append(&self, number: u64, record: Vec<u8>, keep_from: u64) -> io::Result<()> {
        self.1.lock().unwrap().recv().map_err(io::Error::other)??;
        self.0.append(number, record, keep_from)
    }

    fn write_snapshot(&self, index: u64, write: &mut WriteSnapshot<'_>) -> io::Result<()> {
        self.0.write_snapshot(index, write)
    }

    fn read_snapshot(&self, index: u64) -> io::Result<Box<dyn Read + Send>> {
        self.0.read_snapshot(index)
    }

    fn remove_snapshots_before(&self, index: u64) -> io::Result<()> {
        self.0.remove_snapshots_before(index)
    }
}

#[tokio::test]
async fn a_stalled_disk_fills_the_queue_and_a_full_one_acknowledges_nothing() {
    let (outcome, gate) = mpsc::channel();
    let store = Gated(MemoryStore::default(), gate.into());
    let server = Server::start(config().queue_limit(1), store, NoPeers).unwrap();
    outcome.send(Ok(())).unwrap();
    server.until(|status| status.ready).await;

    let (first, ()) = tokio::join!(biased; server.replica.propose("first"), async {
        assert!(matches!(server.replica.propose("second").await, Err(ProposeError::Busy)));
        outcome.send(Err(io::Error::other("no space left"))).unwrap();
    });

    assert!(first.unwrap_err().to_string().contains("append to the Raft log: no space left"));
    assert!(server.lines.borrow().is_empty());
    assert!(matches!(server.replica.read_barrier().await, Err(ReadError::Stopped(Some(_)))));
}

#[tokio::test]
async fn a_server_that_goes_on_alone_keeps_every_command_even_an_empty_one() {
    let store = MemoryStore::default();
    let server = Server::start(config(), store.clone(), NoPeers).unwrap();
    for line in ["one", "", "three"] {
        server.replica.propose(line).await.unwrap();
    }
    server.replica.shutdown().await;

    recover_alone(&store, List::new().0, "elsewhere").unwrap();

    let server = Server::start(config(), store, NoPeers).unwrap();
    server.replica.read_barrier().await.unwrap();
    assert_eq!(*server.lines.borrow(), ["one", "", "three"]);
}

#[tokio::test]
async fn a_folder_that_is_cut_or_flipped_anywhere_is_refused_or_read_whole() {
    let folder = tempfile::tempdir().unwrap();
    let written = write_past_a_snapshot(folder.path()).await;
    let files = ["snapshots", "segments-v1"]
        .iter()
        .flat_map(|part| fs::read_dir(folder.path().join(part)).unwrap())
        .map(|entry| entry.unwrap().path())
        .map(|path| (fs::read(&path).unwrap(), path));
    let (files, mut random) = (files.collect::<Vec<_>>(), StdRng::seed_from_u64(1));
    let mut refused = 0;
    for _ in 0..100 {
        let (copy, victim) = (tempfile::tempdir().unwrap(), random.random_range(0..files.len()));
        for (number, (mut bytes, path)) in files.iter().cloned().enumerate() {
            let used = bytes.iter().rposition(|&byte| byte != 0).unwrap();
            let at = random.random_range(0..=used);
            match (number == victim, random.random()) {
                (true, true) => bytes[at] ^= 1 << random.random_range(0..8),
                (true, false) => bytes.truncate(at),
                (false, _) => {}
            }
            let path = copy.path().join(path.strip_prefix(folder.path()).unwrap());
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        let opened = FileStore::open(copy.path()).map_err(|error| error.to_string());
        match opened.and_then(|store| {
            Server::start(config(), store, NoPeers).map_err(|error| error.to_string())
        }) {
            Ok(server) => {
                server.replica.read_barrier().await.unwrap();
                assert_eq!(*server.lines.borrow(), written);
                server.replica.shutdown().await;
            }
            Err(error) => {
                assert!(error.contains("damaged") || error.contains("format"), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 30, "{refused}");
}
