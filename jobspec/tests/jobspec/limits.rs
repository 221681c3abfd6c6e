//! Files that ask for too much are refused, on a small stack too.

use drover_jobspec::{Limits, Parser, format};

use crate::with_task;

fn refusal(file: String) -> String {
    let mut limits = Limits::default();
    limits.values = 20_000;
    limits.expanded_bytes = 1 << 20;
    let read = move || {
        let _no_overflow = format("j.hcl", &file);
        Parser::new().limits(limits).check("j.hcl", file).map(drop).unwrap_err().to_string()
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(read).unwrap().join().unwrap()
}

fn of_value(expression: &str) -> String {
    refusal(with_task(&format!("config {{\nv = {expression}\n}}")))
}

#[test]
fn expansion_is_limited() {
    let nested_for = "[for a in range(100) : [for b in range(100) : [for c in range(100) : 1]]]";
    for expression in [
        "range(1000000000)",
        nested_for,
        "indent(1000000000, \"a\\nb\")",
        "format(\"%999999999s\", \"\")",
        "setproduct(range(999), range(999))",
    ] {
        assert!(of_value(expression).contains("limit"), "{expression}: {}", of_value(expression));
    }
    let doubling: String = (1..64)
        .map(|step| format!("s{step} = \"${{local.s{0}}}${{local.s{0}}}\"\n", step - 1))
        .collect();
    assert!(
        refusal(format!("locals {{\ns0 = \"ab\"\n{doubling}}}\n{}", with_task("")))
            .contains("limit")
    );
}

#[test]
fn nesting_is_limited() {
    let deep = |open: &str, middle: &str, close: &str| {
        format!("{}{middle}{}", open.repeat(5000), close.repeat(5000))
    };
    for expression in [
        deep("[", "1", "]"),
        deep("(", "1", ")"),
        deep("\"${", "1", "}\""),
        deep("!", "true", ""),
        deep("true ? 1 : ", "1", ""),
        deep("abs(", "1", ")"),
    ] {
        assert!(of_value(&expression).contains("limit"), "{}", &expression[..20]);
    }
    assert!(
        refusal(with_task(&format!("config {{\n{}}}", deep("a {\n", "", "}\n")))).contains("limit")
    );
    assert!(refusal(format!("{{\"ID\": {}}}", deep("[", "1", "]"))).contains("limit"));
}

#[test]
fn size_is_limited() {
    let file = format!("{}#{}", with_task(""), "x".repeat(8 << 20));
    assert!(refusal(file.clone()).contains("larger than the limit of 8388608 bytes"));
    let mut roomy = Limits::default();
    roomy.file_bytes = 9 << 20;
    assert!(Parser::new().limits(roomy).check("j.hcl", file).is_ok());
}

#[test]
fn the_usual_limits_are_named() {
    let said = |file: String| Parser::new().parse("j", file).map(drop).unwrap_err().to_string();
    let of_value = |value: &str| said(with_task(&format!("config {{\nv = {value}\n}}")));
    let of_json = |value: &str| said(format!("{{\"ID\": \"j\", \"V\": {value}}}"));
    let nested = |levels: usize| "[".repeat(levels) + &"]".repeat(levels);
    for (said, limit) in [
        (of_value("setproduct(range(1000), range(1000))"), "1000000 blocks and values"),
        (of_json(&format!("[{}0]", "0,".repeat(1_000_000))), "1000000 blocks and values"),
        (of_value("indent(67108864, \"a\\nb\")"), "67108864 bytes"),
        (of_value(&nested(61)), "64 levels"),
        (of_json(&nested(64)), "64 levels"),
    ] {
        assert!(said.contains(&format!("the limit of {limit}")), "{said:.300}");
    }
    assert!(Parser::new().parse("j", format!("{{\"ID\": \"j\", \"V\": {}}}", nested(63))).is_ok());
}
