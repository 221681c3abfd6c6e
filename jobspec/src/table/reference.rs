//! Keeps the reference in `docs/jobs.md` true to the table. `DROVER_UPDATE=1` rewrites it.

use std::fmt::Write;

use super::{Block, Field, JOB, Kind, Unset};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/jobs.md");
const MARK: &str = "<!-- From here on, this page is written from the parser's own table. -->\n";

fn inner(field: &Field) -> Option<&'static Block> {
    match field.kind {
        Kind::One(block) | Kind::Many(block) | Kind::Named(block) => Some(block),
        _ => None,
    }
}

fn argument(field: &Field) -> Option<String> {
    let kind = match field.kind {
        Kind::Text => "string",
        Kind::Flag => "bool",
        Kind::Whole | Kind::Number => "number",
        Kind::Duration => "duration",
        Kind::Texts => "strings",
        Kind::Wholes => "numbers",
        Kind::Map => "map",
        _ => return None,
    };
    Some(format!(
        "`{}` {kind}{}",
        field.name,
        if matches!(field.unset, Unset::Refused) { " (required)" } else { "" }
    ))
}

fn block(field: &Field) -> Option<String> {
    let label =
        if inner(field).is_some_and(|block| block.label.is_some()) { " \"NAME\"" } else { "" };
    let note = match field.kind {
        Kind::Many(_) | Kind::Named(_) => "*",
        Kind::One(_) => "",
        Kind::Labels | Kind::LabelsOrMap => " of strings",
        Kind::Counts => " of numbers",
        Kind::Headers => " of lists",
        Kind::Opaque => " of anything",
        _ => return None,
    };
    Some(format!("`{}{label}`{note}", field.name))
}

fn reference() -> String {
    let mut text = String::from(
        "\n## Blocks\n\nA block that can stand in several places is described at the outermost. `*` marks one that may repeat.\n\n",
    );
    text.push_str("| Block | Arguments | Blocks |\n| --- | --- | --- |\n");
    // Breadth first, so that each is met at its outermost place.
    let mut found = vec![("job".to_owned(), &JOB)];
    let mut next = 0;
    while let Some((path, outer)) = found.get(next).cloned() {
        for (name, block) in
            outer.fields.iter().filter_map(|field| Some((field.name, inner(field)?)))
        {
            if !found.iter().any(|(_, known)| std::ptr::eq(*known, block)) {
                found.push((format!("{path}.{name}").replacen("job.", "", 1), block));
            }
        }
        next += 1;
    }
    found[1..].sort_by(|(this, _), (that, _)| this.cmp(that));
    for (path, found) in found {
        let [arguments, blocks] = [argument, block].map(|describe| {
            found.fields.iter().filter_map(describe).collect::<Vec<_>>().join(", ")
        });
        writeln!(text, "| `{path}` | {arguments} | {blocks} |").unwrap();
    }
    let mut functions: Vec<String> =
        crate::functions::names().map(|name| format!("`{name}`")).collect();
    functions.sort();
    format!(
        "{text}\n## Functions\n\n{}\n",
        functions.chunks(8).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\n")
    )
}

#[test]
fn the_reference_is_true_to_the_table() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let wanted = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, reference());
    if std::env::var_os("DROVER_UPDATE").is_some() {
        return std::fs::write(PAGE, wanted).unwrap();
    }
    assert!(page == wanted, "docs/jobs.md is out of date; run this test with DROVER_UPDATE=1");
}
