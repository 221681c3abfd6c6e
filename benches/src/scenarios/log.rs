//! What a synced append costs in each store.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use drover_state::raft::{FileStore, LogStore, SledStore};
use rand::RngExt;

use crate::process::processor_time;
use crate::trial::{Trial, millis, timed};

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    append(trial, "FileStore", FileStore::open)?;
    append(trial, "SledStore", SledStore::open)
}

fn append<S: LogStore>(
    trial: &mut Trial<'_>,
    name: &str,
    open: fn(PathBuf) -> io::Result<S>,
) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let count = trial.size(2000, 10);
    // About what eight registrations come to, and about as easy to compress.
    let record: Vec<u8> = (0..8 << 10).map(|_| trial.rng.random_range(0..16)).collect();
    let store = open(folder.path().into())?;
    let before = processor_time("self")?;
    let (appended, time) =
        timed(|| (0..count).try_for_each(|number| store.append(number.into(), record.clone(), 0)));
    appended?;
    trial.figure(format!("{name}: an append of 8 KiB"), millis(time / count), "ms");
    trial.figure(
        format!("{name}: processor time for it"),
        millis((processor_time("self")? - before) / count),
        "ms",
    );
    drop(store);
    let (records, time) = timed(|| open(folder.path().into())?.load());
    ensure!(records? == vec![record; count as usize], "{name} has lost a record");
    trial.figure(format!("{name}: opening and reading them all"), millis(time), "ms");
    Ok(())
}
