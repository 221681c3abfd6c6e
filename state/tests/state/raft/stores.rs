//! What the stores on disk keep, and what they make of a crash and of damage.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use drover_state::raft::{FileStore, LogStore};

fn record(number: u64, size: usize) -> Vec<u8> {
    vec![number as u8 + 1; size]
}

fn load(folder: &Path) -> io::Result<Vec<Vec<u8>>> {
    Ok(FileStore::open(folder)?.load()?.into_iter().map(Vec::from).collect())
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    let files =
        fs::read_dir(folder.join("segments-v1")).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = files.filter(|path| path.extension().is_some()).collect();
    files.sort();
    files
}

fn keeps_what_it_is_told_to<S: LogStore>(open: fn(PathBuf) -> io::Result<S>, patience_secs: u64) {
    let folder = tempfile::tempdir().unwrap();
    let reopen = || {
        let started = std::time::Instant::now();
        loop {
            match open(folder.path().into()) {
                Err(_) if started.elapsed().as_secs() < patience_secs => std::thread::yield_now(),
                opened => return opened.unwrap(),
            }
        }
    };
    for number in 0..14_u64 {
        let (store, keep_from) = (reopen(), number.saturating_sub(5) / 3 * 3);
        assert_eq!(open(folder.path().into()).err().unwrap().kind(), io::ErrorKind::WouldBlock);
        store.append(number, record(number, 1 << 20), keep_from).unwrap();
        assert!(
            store.load().unwrap()
                == (keep_from..=number).map(|number| record(number, 1 << 20)).collect::<Vec<_>>(),
            "{number}"
        );
    }
}

#[test]
fn files_keep_what_they_are_told_to() {
    keeps_what_it_is_told_to(FileStore::open, 0);
}

#[test]
#[cfg(feature = "sled")]
fn sled_keeps_what_it_is_told_to_and_its_folder_is_its_own() {
    // sled's own lock lingers in any child that another test is spawning at that moment.
    keeps_what_it_is_told_to(drover_state::raft::SledStore::open, 30);
    let folder = tempfile::tempdir().unwrap();
    drop(drover_state::raft::SledStore::open(folder.path()).unwrap());
    assert!(load(folder.path()).unwrap_err().to_string().contains("another kind of store"));
}

#[test]
#[cfg(feature = "sled")]
fn sled_refuses_a_damaged_log_or_reads_it_whole() {
    use drover_state::raft::SledStore;

    fn files(path: PathBuf) -> Vec<PathBuf> {
        let Ok(entries) = fs::read_dir(&path) else { return vec![path] };
        let mut all: Vec<_> = entries.flat_map(|entry| files(entry.unwrap().path())).collect();
        all.sort();
        all
    }
    let harms: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.iter_mut().rev().take(9).for_each(|byte| *byte ^= 1),
    ];
    super::power_cuts::isolated(|| {
        let records: Vec<_> = (0..9).map(|number| record(number, 99)).collect();
        for case in 0.. {
            let folder = tempfile::tempdir().unwrap();
            let store = SledStore::open(folder.path()).unwrap();
            (0..).zip(&records).for_each(|(at, it)| store.append(at, it.clone(), 0).unwrap());
            drop(store);
            let mut files = files(folder.path().into());
            files.retain(|file| file.metadata().unwrap().len() > 0);
            let Some(file) = files.get(case / harms.len()) else { return assert!(case > 9) };
            let mut bytes = fs::read(file).unwrap();
            harms[case % harms.len()](&mut bytes);
            fs::write(file, bytes).unwrap();

            if let Ok(held) = SledStore::open(folder.path()).and_then(|store| store.load()) {
                assert_eq!(held, records, "{}", file.display());
            }
        }
    });
}

/// Three records in one file, as that file and the mark were before the third, and as they are.
fn three(folder: &Path) -> [[(PathBuf, Vec<u8>); 2]; 2] {
    let store = FileStore::open(folder).unwrap();
    let files = || {
        [segments(folder).remove(0), folder.join("segments-v1/synced")]
            .map(|path| (path.clone(), fs::read(path).unwrap()))
    };
    (0..2).for_each(|number| store.append(number, record(number, 12), 0).unwrap());
    let before = files();
    store.append(2, record(2, 12), 0).unwrap();
    [before, files()]
        .map(|files| files.map(|(path, bytes)| (path, bytes[..bytes.len().min(200)].to_vec())))
}

#[test]
fn a_write_that_was_cut_short_leaves_no_trace() {
    let folder = tempfile::tempdir().unwrap();
    let [[_, (mark, old_mark)], [(segment, whole), _]] = three(folder.path());
    for cut in 80..120 {
        // Its start, its start before zeros, and its end alone.
        for torn in [
            whole[..cut].to_vec(),
            [&whole[..cut], &[0; 99]].concat(),
            [&whole[..80], &vec![0; (cut - 80).max(4)], &whole[cut.max(84)..]].concat(),
        ] {
            fs::write(&segment, torn).unwrap();
            fs::write(&mark, &old_mark).unwrap();
            FileStore::open(folder.path()).unwrap().append(2, record(7, 1), 0).unwrap();
            assert_eq!(load(folder.path()).unwrap(), [record(0, 12), record(1, 12), record(7, 1)]);
        }
    }
}

#[test]
fn damage_to_what_was_synced_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let [_, [(segment, whole), (mark, new_mark)]] = three(folder.path());
    for position in 0..120 {
        let mut flipped = whole.clone();
        flipped[position] ^= 1 << (position % 8);
        // After a power cut the mark may be gone, and then a later record shows the damage.
        let marks = [
            (&whole[..position], &new_mark[..]),
            (&flipped, &new_mark),
            (&flipped, if position < 80 { &[] } else { &new_mark }),
        ];
        for (harmed, marked) in marks {
            fs::write(&segment, harmed).unwrap();
            fs::write(&mark, marked).unwrap();
            assert!(
                load(folder.path())
                    .unwrap_err()
                    .to_string()
                    .contains(&format!("log record {}", position / 40))
            );
            assert_eq!(fs::read(&segment).unwrap(), harmed);
        }
    }
}

#[test]
fn a_missing_or_shortened_file_is_an_error() {
    for doomed in [1, 2] {
        let folder = tempfile::tempdir().unwrap();
        let store = FileStore::open(folder.path()).unwrap();
        (0..3).for_each(|number| store.append(number, record(number, 4 << 20), 0).unwrap());
        drop(store);
        let file = segments(folder.path()).remove(doomed);
        fs::File::options().write(true).open(&file).unwrap().set_len(1 << 20).unwrap();
        assert!(load(folder.path()).is_err());
        fs::remove_file(file).unwrap();
        assert!(
            load(folder.path()).unwrap_err().to_string().contains(&format!("log record {doomed}"))
        );
    }
}

#[test]
fn a_snapshot_that_is_being_read_or_has_a_second_name_outlasts_its_removal() {
    let (folder, content) = (tempfile::tempdir().unwrap(), vec![7; 9 << 20]);
    let store = FileStore::open(folder.path()).unwrap();
    (1..=3)
        .for_each(|index| store.write_snapshot(index, &mut |out| out.write_all(&content)).unwrap());
    let (mut reader, snapshots, backup) = (
        store.read_snapshot(1).unwrap(),
        folder.path().join("snapshots"),
        folder.path().join("backup"),
    );
    fs::hard_link(snapshots.join(format!("{:020}.snapshot", 2)), &backup).unwrap();
    store.remove_snapshots_before(4).unwrap();
    assert_eq!(snapshots.read_dir().unwrap().count(), 0);
    assert_eq!(io::copy(&mut reader, &mut io::sink()).unwrap(), 9 << 20);
    assert!(fs::read(backup).unwrap() == content);
}
