//! Files as editors save them.

use drover_jobspec::Parser;
use serde_json::json;

use crate::SHOP;

#[test]
fn marks_line_ends_and_tabs_do_not_change_the_job() {
    let job = |file: &[u8]| Parser::new().check("shop.nomad.hcl", file).unwrap().1.job;
    let tabbed = SHOP
        .replace("\n  group", "\n\tgroup")
        .replace(" = ", "\t=\t")
        .replace("database\t=\t", "database = ");
    for file in [
        format!("\u{feff}{SHOP}"),
        SHOP.replace('\n', "\r\n"),
        SHOP.replace('\n', "\r"),
        SHOP.trim_end().to_owned(),
        tabbed,
    ] {
        assert_eq!(job(file.as_bytes()), job(SHOP.as_bytes()));
    }
}

#[test]
fn utf_16_is_read_or_refused_by_name() {
    let file: Vec<u8> =
        format!("\u{feff}{SHOP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    match Parser::new().parse("shop.nomad.hcl", file) {
        Ok(spec) => {
            assert_eq!(spec.json(), Parser::new().parse("shop.nomad.hcl", SHOP).unwrap().json())
        }
        Err(errors) => assert!(errors.to_string().contains("UTF-16"), "{errors}"),
    }
}

#[test]
fn json_is_recognised_with_or_without_its_wrapper() {
    let bare = Parser::new().parse("shop.nomad.hcl", SHOP).unwrap().into_json();
    for file in [bare.to_string(), format!("\u{feff}\r\n{:#}", json!({ "Job": bare }))] {
        assert_eq!(Parser::new().parse("job", file).unwrap().into_json(), bare);
    }
}
