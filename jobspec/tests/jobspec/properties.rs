//! What holds for any file.

use drover_jobspec::{Parser, format};
use drover_model::Job;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::SHOP;

/// The sample with other spacing and more comments, outside its heredoc.
fn untidy() -> impl Strategy<Value = String> {
    let line = (
        select(vec!["", " ", "\t", "       "]),
        select(vec!["=", " =", "   =  "]),
        select(vec!["", "  ", " # a = 1", " // {", " /* } */", "\n"]),
    );
    proptest::collection::vec(line, SHOP.lines().count()).prop_map(|styles| {
        let mut is_text = false;
        let restyle = |(line, (indent, equals, end)): (&str, (&str, &str, &str))| {
            is_text |= line.contains("<<");
            let restyled = if is_text {
                format!("{line}\n")
            } else {
                format!("{indent}{}{end}\n", line.trim().replacen(" = ", equals, 1))
            };
            is_text &= line.trim() != "EOF";
            restyled
        };
        SHOP.lines().zip(styles).map(restyle).collect()
    })
}

/// The sample with some lines left out, and some characters changed.
fn damaged() -> impl Strategy<Value = String> {
    let change = (
        any::<Index>(),
        select(vec![
            "", "\"", "{", "}", "${", "%{", "[", "(", ".", "<<", "\n", "é", "\\", "-", "9", "/*",
        ]),
    );
    (proptest::collection::vec(any::<Index>(), 0..8), proptest::collection::vec(change, 0..3))
        .prop_map(|(gone, changes)| {
            let mut lines: Vec<&str> = SHOP.split_inclusive('\n').collect();
            for line in gone {
                let line = line.index(lines.len());
                lines[line] = if lines[line].contains(['{', '}']) { lines[line] } else { "" };
            }
            changes.into_iter().fold(lines.concat(), |mut file, (at, text)| {
                let at = file.floor_char_boundary(at.index(file.len()));
                file.replace_range(at..file.ceil_char_boundary(at + 1), text);
                file
            })
        })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn formatting_is_idempotent_and_keeps_the_comments_and_the_job(file in prop_oneof![untidy(), damaged()]) {
        let job = |file: &str| Parser::new().parse("j.hcl", file).map(drover_jobspec::JobSpec::into_json).ok();
        let Ok(tidy) = format("j.hcl", &file) else { prop_assert_eq!(job(&file), None); return Ok(()) };
        prop_assert_eq!(&format("j.hcl", &tidy).unwrap(), &tidy);
        prop_assert_eq!(job(&tidy), job(&file));
        let ink = |text: &str| text.split_whitespace().collect::<String>();
        prop_assert_eq!(ink(&tidy), ink(&file));
    }

    #[test]
    fn a_job_comes_back_the_same_from_its_json_and_a_refusal_has_a_place(file in damaged()) {
        match Parser::new().check("j.hcl", &file) {
            Ok((spec, valid)) => {
                let as_written = Parser::new().check("j.json", spec.json().to_string()).unwrap().1.job;
                let as_stored = Job::from_json(&serde_json::to_value(&valid.job).unwrap()).unwrap().job;
                prop_assert_eq!((&as_written, &as_stored), (&valid.job, &valid.job));
            }
            Err(errors) => prop_assert!(errors.to_string().contains("j.hcl:"), "{errors}"),
        }
    }
}

#[test]
fn a_stray_carriage_return_is_a_space() {
    assert_eq!(format("j.hcl", "a {\n\r b = 1\n}\n").unwrap(), "a {\n  b = 1\n}\n");
}

#[test]
fn a_tidy_file_is_left_as_it_is() {
    assert_eq!(format("shop.nomad.hcl", SHOP).unwrap(), SHOP);
}
