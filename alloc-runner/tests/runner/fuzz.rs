//! The file of the runners' records, cut short or with a bit flipped.

use std::collections::BTreeMap;

use drover_alloc_runner::{FileStore, RunnerStore};
use drover_model::AllocId;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

type Records = BTreeMap<AllocId, Vec<u8>>;

/// Like a runner's record, it ends with a checksum.
fn sealed(mut body: Vec<u8>) -> Vec<u8> {
    body.extend(crc32fast::hash(&body).to_le_bytes());
    body
}

fn is_sound(record: &[u8]) -> bool {
    record.split_last_chunk::<4>().is_some_and(|(body, _)| sealed(body.to_vec()) == record)
}

#[test]
fn runner_records() {
    let seed = std::env::var("DROVER_FUZZ").ok().map(|seed| seed.parse().unwrap());
    let config = Config {
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(seed.unwrap_or(1)),
        ..Config::default()
    };
    let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("records");
    let load = || -> Records {
        let store = FileStore::open(folder.path()).unwrap();
        tokio.block_on(store.load()).unwrap().into_iter().collect()
    };

    // What the store held after each write, by the length of its file.
    let mut history = BTreeMap::from([(0, Records::new())]);
    let (store, mut random) =
        (FileStore::open(folder.path()).unwrap(), fastrand::Rng::with_seed(seed.unwrap_or(1)));
    let allocs = [(); 8].map(|()| AllocId::from_u128(random.u128(..)));
    for step in 0..32 {
        let alloc = allocs[random.usize(..8)];
        let body = std::iter::repeat_n(step, random.usize(1..20)).collect();
        let removes = step % 5 == 1 && load().contains_key(&alloc);
        tokio
            .block_on(if removes { store.remove(alloc) } else { store.put(alloc, sealed(body)) })
            .unwrap();
        history.insert(file.metadata().unwrap().len() as usize, load());
    }
    let (whole, last) = (std::fs::read(&file).unwrap(), load());

    let outcome = TestRunner::new(config).run(&(any::<Index>(), 0..10_u8), |(at, bit)| {
        let (mut bytes, at) = (whole.clone(), at.index(whole.len()));
        if bit >= 8 {
            std::fs::write(&file, &bytes[..at]).unwrap();
            prop_assert_eq!(&load(), history.range(..=at).next_back().unwrap().1);
            return Ok(());
        }
        bytes[at] ^= 1 << bit;
        std::fs::write(&file, bytes).unwrap();
        let found = load();
        // Never an earlier record. One that is not sound, a runtime reports and does not read.
        let differing: Vec<_> =
            allocs.iter().filter(|alloc| found.get(alloc) != last.get(alloc)).collect();
        prop_assert!(differing.len() <= 1);
        prop_assert!(differing.iter().all(|alloc| found.get(alloc).is_none_or(|r| !is_sound(r))));
        prop_assert!(found.keys().all(|alloc| allocs.contains(alloc)));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
