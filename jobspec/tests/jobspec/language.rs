//! Expressions, variables and blocks. The expected values are Nomad 1.11's.

use drover_jobspec::{MemoryFiles, Parser};
use serde_json::{Value, json};

use crate::{SHOP, with_task};

fn evaluate(parser: &Parser, top: &str, expression: &str) -> Result<Value, String> {
    let file = format!("{top}\n{}", with_task(&format!("config {{\nv = {expression}\n}}")));
    let spec = parser.parse("j.hcl", file).map_err(|problems| problems.to_string())?;
    Ok(spec.json()["TaskGroups"][0]["Tasks"][0]["Config"]["v"].clone())
}

#[test]
fn expressions_and_functions_give_nomads_values() {
    let cases = [
        (r#""1" + 1"#, json!(2)),
        ("10 / 4", json!(2.5)),
        (r#"true ? 1 : "a""#, json!("1")),
        (r#"1 == "1""#, json!(false)),
        (r#"[for i, v in ["a", "b"] : "${i}${v}" if v != "a"]"#, json!(["1b"])),
        ("[{ a = 1 }, { a = 2 }][*].a", json!([1, 2])),
        (r#""%{for x in [1, 2]~} ${x} %{~endfor}""#, json!("12")),
        (r#""$${a} %%{b}""#, json!("${a} %{b}")),
        ("<<-EOF\n    a\n      b\n    EOF", json!("a\n  b\n")),
        (r#"format("%s-%03d %q", "a", 7, "q")"#, json!("a-007 \"q\"")),
        (r#"regex_replace("a-b", "(\\w)-(\\w)", "$2$1")"#, json!("ba")),
        (r#"substr("hello", -3, 2)"#, json!("ll")),
        (r#"sort(["b", "10", "9"])"#, json!(["10", "9", "b"])),
        ("range(1, 10, 4)", json!([1, 5, 9])),
        (r#"lookup({ a = "x" }, "b", "d")"#, json!("d")),
        (r#"jsonencode({ b = "<", a = [1, null] })"#, json!(r#"{"a":[1,null],"b":"\u003c"}"#)),
        (r#"yamldecode("a: [1, x]").a"#, json!([1, "x"])),
        (r#"base64encode("hi")"#, json!("aGk=")),
        (r#"md5("a")"#, json!("0cc175b9c0f1b6a831c399e269772661")),
        (r#"cidrsubnet("10.0.0.0/8", 8, 2)"#, json!("10.2.0.0/16")),
        (r#"timeadd("2020-01-02T15:04:05Z", "36h")"#, json!("2020-01-04T03:04:05Z")),
        ("try({ a = 1 }.b, 2)", json!(2)),
        (r#"convert("1", number)"#, json!(1)),
    ];
    for (expression, value) in cases {
        assert_eq!(evaluate(&Parser::new(), "", expression), Ok(value), "{expression}");
    }
}

#[test]
fn references_for_the_node_pass_through_as_text() {
    for text in [
        "${attr.unique.network.ip-address}",
        "${meta.rack}:${NOMAD_PORT_http}",
        "${node.unique.name}",
        "${OWN_VARIABLE}",
        "${env[\"A\"]}",
    ] {
        assert_eq!(evaluate(&Parser::new(), "", &format!("\"{text}\"")), Ok(json!(text)));
    }
}

#[test]
fn flags_beat_files_which_beat_the_environment_which_beats_the_default() {
    let value = |parser: &Parser| {
        evaluate(parser, "variable \"n\" {\ntype = list(number)\ndefault = [0]\n}", "var.n")
            .unwrap()
    };
    let with_env = Parser::new().env([("NOMAD_VAR_n", "[1]")]);
    let with_file = with_env.clone().var_file("f.hcl", "n = [\"2\"]");
    let with_flag = with_file.clone().var("n", "[3]");
    assert_eq!(
        [Parser::new(), with_env, with_file, with_flag].map(|parser| value(&parser)),
        [0, 1, 2, 3].map(|n| json!([n]))
    );
}

#[test]
fn locals_may_come_in_any_order_but_not_in_a_circle() {
    assert_eq!(
        evaluate(&Parser::new(), "locals {\na = local.b + 1\nb = 1\n}", "local.a"),
        Ok(json!(2))
    );
    let error =
        evaluate(&Parser::new(), "locals {\nfirst = local.second\nsecond = local.first\n}", "1")
            .unwrap_err();
    assert!(error.contains("first") && error.contains("second"), "{error}");
}

#[test]
fn files_are_read_only_through_the_trait() {
    let with_files = Parser::new().files(MemoryFiles::default().with("conf/a.txt", "text"));
    assert_eq!(
        evaluate(&with_files, "", r#"[file("conf/a.txt"), fileexists("b")]"#),
        Ok(json!(["text", false]))
    );
    assert!(evaluate(&Parser::new(), "", r#"file("Cargo.toml")"#).is_err());
}

#[test]
fn a_whole_job_gets_its_dynamic_blocks_nested_config_and_inherited_settings() {
    let (_, valid) = Parser::new().check("shop.nomad.hcl", SHOP).unwrap();
    let [web, mailer] = &valid.job.groups[..] else { panic!("two groups") };
    assert_eq!(
        web.ports().map(|(_, port)| (port.label.as_str(), port.to)).collect::<Vec<_>>(),
        [("http", 8080), ("metrics", 9100)]
    );
    assert_eq!(web.tasks[0].config["mount"][0]["volume_options"], json!([{ "no_copy": true }]));
    assert_eq!((web.tasks[1].restart.attempts, mailer.tasks[0].restart.attempts), (3, 2));
    assert_eq!(
        mailer.update.as_ref().map(|update| (update.canary, update.auto_revert)),
        Some((1, true))
    );
    assert!(valid.warnings.is_empty(), "{}", valid.warnings);
}
