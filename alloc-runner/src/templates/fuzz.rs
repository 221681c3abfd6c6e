//! Made-up and mangled templates, through parsing, rendering and the reading of variables.

use std::sync::{Arc, LazyLock};

use drover_model::job::{Labels, Template};
use drover_model::{AllocId, testing};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::go::strings::{bytes_from, text_from};
use super::limits::Limits;
use super::program::{ENGINE_FAILURE, Program};
use super::scope::{Answers, Inputs};
use super::{env_file, functions};
use crate::Environment;

/// Low, so that many cases reach them, and soon.
const LIMITS: Limits = Limits { bytes: 16 << 10, steps: 2000 };

const CORPUS: [&str; 8] = [
    r#"{{ range $i, $s := service "web" }}server {{ $i }} {{ $s.Address }}:{{ .Port }};{{ else }}none{{ end }}"#,
    r#"{{- with nomadVar "p" -}}{{ range .Tuples }}{{ .K }}={{ .V | toJSON }}{{ "\n" }}{{ end }}{{- end }}"#,
    r#"{{ define "t" }}<{{ . | printf "%-5v|%q|%08.3f" 1 "a" }}>{{ end }}{{ template "t" 1.5 }}{{ executeTemplate "t" 'x' }}"#,
    r#"{{ if eq (env "NOMAD_DC") "a" }}1{{ else if keyExists "k" }}2{{ else with secret "s" }}{{ .Data.data }}{{ end }}"#,
    r#"{{ $a := sprig_list }}{{ range loop 9 }}{{ $a = sprig_append $a . }}{{ if gt . 4 }}{{ break }}{{ end }}{{ end }}{{ toYAML $a }}"#,
    r#"{{ scratch.MapSet "m" "k" (parseYAML "a: &x [1, {b: c}]\nd: *x") }}{{ scratch.Get "m" | toTOML }}{{/* note */}}"#,
    r#"{{ block "b" tree "t" | explode }}{{ slice (toJSONPretty .) 1 4 | js | html | indent 2 }}{{ end }}"#,
    "export A = plain # note\nB=\"two\\nlines\\u00e9\"\r\n\nC='a\"#b'{{ timestamp \"Jan 2 2006 %\" }}",
];

#[rustfmt::skip]
const VALUES: [&str; 34] = [
    ".", "$", "$a", "nil", "true", "0", "1", "-1", "3", "70", "1.5", "1e308", "0x7fffffffffffffff",
    "-9223372036854775808", "18446744073709551615", "'é'", r#""""#, r#""a""#, r#""t""#,
    r#""é日\U0010FFFE b/c,d=e\n""#, r#""(.)|""#, r#""$1${0}$""#, r#""%v %[1]q %*d %9999.99x %c%""#,
    r#""{\"a\":[1,{\"b\":null}]}""#, r#""- &a [b]\n- *a""#, r#""/w==""#, ".Key", "$a.Items.a",
    "(loop 3)", r#"(service "s")"#, r#"(tree "t")"#, r#"(nomadVar "p")"#,
    r#"(sprig_dict "a" 1 "b" (sprig_dict))"#, r#"(sprig_repeat 5000 "é")"#,
];

#[rustfmt::skip]
const TOKENS: [&str; 22] = [
    "{{", "}}", "{{- ", " -}}", "{{end}}", "{{else}}", "{{else if 1}}", "{{if 1}}", "{{range 9}}",
    "(", ")", "|", "\"", "`", "'", "/*", ":=", ".a", " define ", "é", "\0", "\\",
];

fn pipeline() -> impl Strategy<Value = String> + Clone {
    let mut names: Vec<_> = functions::ALL.keys().copied().collect();
    names.sort_unstable();
    select(&VALUES[..]).prop_map(String::from).prop_recursive(3, 12, 3, move |inner| {
        let call = (select(names.clone()), prop::collection::vec(inner.clone(), 0..4))
            .prop_map(|(name, args)| format!("{name} {}", args.join(" ")));
        prop_oneof![
            4 => call.clone().prop_map(|call| format!("({call})")),
            2 => (inner.clone(), call).prop_map(|(first, call)| format!("({first} | {call})")),
            1 => (inner, select(&["Keys", "Tuples", "Value", "Metadata.Path", "no"][..]))
                .prop_map(|(value, field)| format!("({value}).{field}")),
        ]
    })
}

fn grammatical() -> impl Strategy<Value = String> {
    let action = (select(&["", "", "$a = ", "scratch.Set \"k\" "][..]), pipeline())
        .prop_map(|(before, value)| format!("V={{{{ {before}{value} }}}}\n"));
    let blocks = action.prop_recursive(3, 6, 2, |inner| {
        let word = select(&["if", "with", "range", "range $i, $a :=", "block \"t\""][..]);
        (word, pipeline(), prop::collection::vec(inner, 1..3)).prop_map(|(word, value, parts)| {
            let between = if word.starts_with("block") { "" } else { "{{ else }}" };
            format!("{{{{ {word} {value} }}}}{}{{{{ end }}}}", parts.join(between))
        })
    });
    blocks.prop_map(|text| format!("{{{{ $a := secret \"s\" }}}}{text}"))
}

fn mangled() -> impl Strategy<Value = String> {
    let sound = prop_oneof![select(&CORPUS[..]).prop_map(String::from), grammatical()];
    let piece = prop_oneof![select(&TOKENS[..]), select(&VALUES[..]), select(&CORPUS[..])];
    let edit = (0..6_u8, any::<Index>(), 0..24_usize, piece);
    (sound, prop::collection::vec(edit, 1..4)).prop_map(|(text, edits)| {
        let mut bytes = text.into_bytes();
        for (kind, at, length, piece) in edits {
            let start = at.index(bytes.len() + 1);
            let end = bytes.len().min(start + length);
            let new = match kind {
                0 => Vec::new(),
                1 => bytes[start..end].repeat(2),
                2 => [piece.as_bytes(), &bytes[start..end]].concat(),
                3 => [piece.repeat(length * length).as_bytes(), &bytes[start..end]].concat(),
                4 => bytes[start..end].iter().map(|byte| byte ^ 4).collect(),
                _ => {
                    bytes.truncate(start);
                    continue;
                }
            };
            bytes.splice(start..end, new);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    })
}

/// Renders `text`, and gives it an answer of the right shape to whatever it asks.
fn render(text: &str) -> Result<String, String> {
    static ENV: LazyLock<Environment> = LazyLock::new(|| {
        let alloc = testing::service_job("web").alloc(AllocId::from_u128(1));
        Environment::new(&alloc, None, Arc::new(testing::node(1)), Labels::new())
    });
    let program = Program::parse(text, &Template::default()).map_err(|mistake| mistake.message)?;
    let inputs =
        |answers| Inputs { env: Some(ENV.clone()), answers, limits: LIMITS, denied: Vec::new() };
    let mut answers = Answers::new();
    for query in program.render(inputs(Answers::new())).lacking.into_keys() {
        let answer = match query.function {
            "key" | "file" => json!("a/b é"),
            "tree" => json!([{ "Key": "a", "Value": "1" }, { "Key": "b/c", "Value": "" }]),
            "nomadVar" => json!({ "Path": "p", "Items": { "a": "b", "": "" } }),
            "secret" => json!({ "Data": { "data": { "n": 1.5 } }, "Items": { "a": [null] } }),
            _ => json!([{ "ID": "i", "Port": 1, "Tags": ["x"], "ServiceMeta": { "a": "b" } }]),
        };
        answers.insert(query, Some(Arc::new(answer)));
    }
    program.render(inputs(answers)).text.map_err(|mistake| mistake.message)
}

#[test]
fn templates() {
    let seed = std::env::var("DROVER_FUZZ").ok().map(|seed| seed.parse().unwrap());
    let mut config = Config {
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(seed.unwrap_or(1)),
        ..Config::default()
    };
    if seed.is_none() {
        config.cases = 400;
    }
    let cases = (prop_oneof![grammatical(), mangled()], any::<Vec<u8>>());
    let outcome = TestRunner::new(config).run(&cases, |(text, bytes)| {
        match render(&text) {
            Ok(result) => {
                prop_assert!(result.len() <= LIMITS.bytes);
                prop_assert!(text.contains("{{") || result == text);
                let _may_be_no_variables = env_file::parse(&result);
            }
            // It has caught a panic.
            Err(message) => prop_assert_ne!(message, ENGINE_FAILURE),
        }
        let _likewise = env_file::parse(&text);
        let quoted = env_file::parse(&format!("A={} # note", json!(text)));
        prop_assert_eq!(quoted, Ok(Labels::from([("A".to_owned(), text)])));
        prop_assert_eq!(bytes_from(&text_from(&bytes)), bytes);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
