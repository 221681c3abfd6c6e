//! Any bytes are refused with a message, or give one job however they are written down.

use std::sync::LazyLock;

use drover_jobspec::{Change, Limits, MemoryFiles, Parser, diff, format};
use drover_model::Job;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::{SHOP, grammar};

/// Seeded and short, unless `DROVER_FUZZ` gives a seed and `PROPTEST_CASES` a number of cases.
fn config(cases: u32) -> ProptestConfig {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    ProptestConfig {
        cases: number("PROPTEST_CASES").map_or(cases, |cases| cases as u32),
        rng_seed: RngSeed::Fixed(number("DROVER_FUZZ").unwrap_or(1)),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

static SHOP_JOB: LazyLock<Job> = LazyLock::new(|| Parser::new().check("j", SHOP).unwrap().1.job);

#[rustfmt::skip]
const PIECES: &[&[u8]] = &[
    b"", b"\"", b"{", b"}", b"${", b"%{", b"~}", b"[", b"]", b"(", b")", b".", b"...", b",", b":", b"=",
    b"<<", b"<<-", b"\n", b"\r", b"\r\n", b"\t", b" ", b"\\", b"\\u00", b"-", b"!", b"*", b"/*", b"*/", b"#",
    b"null", b"for", b"dynamic", b"1e999", b"18446744073709551616", b"\xff", b"\0", b"\xef\xbb\xbf",
    "é".as_bytes(), "\u{2003}".as_bytes(), "\u{202e}😀".as_bytes(),
];

/// Puts pieces in, and drops, repeats, moves and flips what is there.
fn damaged(files: impl Strategy<Value = String>) -> impl Strategy<Value = Vec<u8>> {
    let edit = (0..7, any::<Index>(), any::<Index>(), 0..24_usize, select(PIECES));
    (files, proptest::collection::vec(edit, 1..4)).prop_map(|(file, edits)| {
        edits.into_iter().fold(file.into_bytes(), |mut file, (kind, at, to, length, piece)| {
            let (at, to) = (at.index(file.len() + 1), to.index(file.len() + 1));
            let part = at..file.len().min(at + length);
            match kind {
                0 | 1 => drop(file.splice(at..at, piece.iter().copied())),
                2 => drop(file.splice(part, piece.iter().copied())),
                3 => drop(file.splice(at..at, piece.repeat(length * 4))),
                4 => drop(file.splice(to..to, file[part].to_vec())),
                5 => file[at.min(to)..at.max(to)].reverse(),
                _ => file[part].iter_mut().take(1).for_each(|byte| *byte ^= 1 << (length % 8)),
            }
            file
        })
    })
}

/// The sample's JSON, with all its fields, and some of them set to something else.
fn json_files() -> impl Strategy<Value = String> {
    fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
        let fields = value.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), it));
        let items = (0..).map(|n: u8| n.to_string()).zip(value.as_array().into_iter().flatten());
        fields.chain(items).for_each(|(step, it)| pointers(it, format!("{at}/{step}"), all));
        all.push(at);
    }
    let (whole, mut all) = (serde_json::to_value(&*SHOP_JOB).unwrap(), Vec::new());
    pointers(&whole, String::new(), &mut all);
    let odd = json!([
        null, true, 0, 1, -1, 0.5, 65536, u64::MAX, 1e300, "", "batch", "é${TASK}", [], [null], [{}], {},
        {"name": "a", "Name": null, "Max": 9}, {"a": [1, {"b": null}]},
    ]);
    let changes = (select(all), select(odd.as_array().unwrap().clone()));
    proptest::collection::vec(changes, 0..4).prop_map(move |changes| {
        let mut job = whole.clone();
        for (pointer, value) in changes {
            job.pointer_mut(&pointer).into_iter().for_each(|held| *held = value.clone());
        }
        format!("{:#}", json!({ "Job": job }))
    })
}

fn files() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        8 => grammar::files().prop_map(String::into_bytes),
        4 => damaged(grammar::files()),
        1 => damaged(Just(SHOP.to_owned())),
        1 => json_files().prop_map(String::into_bytes),
        1 => damaged(json_files()),
    ]
}

fn parser() -> Parser {
    let mut limits = Limits::default();
    limits.values = 20_000;
    limits.expanded_bytes = 1 << 20;
    Parser::new().limits(limits).files(MemoryFiles::default().with("a.txt", "text"))
}

fn check(file: &[u8]) {
    let shown = String::from_utf8_lossy(file);
    match parser().check("j", file) {
        Ok((spec, valid)) => {
            assert_eq!(valid.warnings.is_empty(), valid.warnings.to_string().is_empty(), "{shown}");
            for json in [spec.into_json(), serde_json::to_value(&valid.job).unwrap()] {
                let again =
                    Job::from_json(&json).map(|again| again.job).map_err(|it| it.to_string());
                assert_eq!(again.as_ref(), Ok(&valid.job), "{shown}");
            }
            let is_same = diff(Some(&SHOP_JOB), &valid.job).change == Change::None;
            assert!(is_same || valid.job != *SHOP_JOB, "{shown}");
        }
        Err(errors) => {
            assert!(errors.has_errors() && errors.colored().contains("error"), "{shown}")
        }
    }
    match format("j", file) {
        Ok(tidy) => {
            assert_eq!(format("j", &tidy).ok().as_ref(), Some(&tidy), "{shown}");
            let json = |file: &[u8]| parser().parse("j", file).map(|spec| spec.into_json()).ok();
            assert_eq!(json(tidy.as_bytes()), json(file), "{shown}");
        }
        Err(errors) => assert!(errors.to_string().starts_with("error"), "{shown}"),
    }
    // The same bytes as a file of variables, which has a reader of its own.
    if let Err(errors) = parser().var_file("v", file).parse("j", crate::with_task("")) {
        assert!(errors.to_string().starts_with("error"), "{shown}");
    }
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn job_files(file in files()) {
        check(&file);
    }
}

/// Else the fuzzing would end at the first error, and never see a job.
#[test]
fn the_grammar_gives_sound_syntax_and_many_valid_jobs() {
    let mut runner = TestRunner::deterministic();
    let files = [(); 200].map(|()| grammar::files().new_tree(&mut runner).unwrap().current());
    let sound = files.iter().filter(|file| format("j", file).is_ok()).count();
    let valid = files.iter().filter(|file| parser().check("j", file).is_ok()).count();
    assert!(sound >= 180 && valid >= 40, "{sound} sound, {valid} valid");
}
