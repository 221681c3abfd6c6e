//! What is said about wrong files. `INSTA_UPDATE=always` rewrites the golden files.

use drover_jobspec::Parser;

use crate::{SHOP, with_task};

fn said(name: &str, file: &str) -> String {
    Parser::new()
        .check(name, file)
        .map_or_else(|errors| errors.to_string(), |(_, valid)| valid.warnings.to_string())
}

fn shop_with(changes: &[(&str, &str)]) -> String {
    said(
        "shop.nomad.hcl",
        &changes.iter().fold(SHOP.to_owned(), |file, (old, new)| {
            assert!(file.contains(old), "{old}");
            file.replacen(old, new, 1)
        }),
    )
}

#[test]
fn all_problems_of_reading_and_of_validating_come_at_once() {
    insta::assert_snapshot!(shop_with(&[
        ("priority    = 60", "priorty     = 60"),
        ("var.replicas\n\n    spread", "var.replica\n\n    spread"),
        ("keys(local", "kyes(local"),
        ("memory = 256", "memory = -1"),
        ("hook = \"prestart\"", "hook = \"prestrat\""),
        ("    restart {", "    restrat {"),
    ]));
}

#[test]
fn mistakes_that_nomad_finds_only_at_run_time_are_named() {
    insta::assert_snapshot!(shop_with(&[
        ("port = \"http\"", "port = \"htp\""),
        ("keys(local.ports)", "[\"metric\"]"),
        ("NOMAD_PORT_http", "NOMAD_PORT_htp"),
        ("\"exec\"", "\"raw-exec\""),
    ]));
}

#[test]
fn a_duration_needs_a_unit() {
    insta::assert_snapshot!(shop_with(&[("interval = \"10s\"", "interval = 2")]));
}

#[test]
fn syntax_errors_point_at_their_place() {
    let files = [
        "env {\n\"A\" = \"b\"\n}",
        "user = \"unclosed",
        "user = 'a'",
        "config {",
        "user = \"a\" \"b\"",
    ];
    insta::assert_snapshot!(files.map(|lines| said("j.hcl", &with_task(lines))).join("\n\n"));
}

#[test]
fn json_files_get_places_too() {
    let wrong_value = "{\"Job\": {\n  \"ID\": \"j\",\n  \"Priority\": 500,\n  \"TaskGroups\": [{\"Name\": \"g\", \"Count\": \"two\"}]\n}}";
    insta::assert_snapshot!(
        [wrong_value, "{\n  \"ID\": \"j\",\n}"].map(|file| said("j.json", file)).join("\n\n")
    );
}

#[test]
fn a_variable_that_fails_its_validation_gives_its_own_message() {
    let errors = Parser::new()
        .var("replicas", "0")
        .var("replica", "1")
        .parse("shop.nomad.hcl", SHOP)
        .unwrap_err();
    insta::assert_snapshot!(errors);
}

#[test]
fn a_wrong_value_is_named_as_the_file_names_it() {
    for (lines, start) in [
        ("constraint {\nattribute = \"a\"\noperator = \"~\"\n}", "`operator` must be one of"),
        ("affinity {\nattribute = \"a\"\noperator = \"~\"\n}", "`operator` must be one of"),
        ("artifact {\nsource = \"a\"\nmode = \"fiel\"\n}", "`mode` must be one of"),
        ("resources {\nnetwork {\nport \"a\" { static = 70000 }\n}\n}", "`static` must be from"),
    ] {
        let text = said("j.hcl", &with_task(lines));
        assert!(text.contains(start), "{text}");
    }
}
