//! Filters, policies and configuration: made from their grammars, and damaged.

use drover_model::Diagnostic;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index as Pick, select};
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};
use serde_json::{Value, json};

use crate::filter::{Budget, Filter};
use crate::{ConfigLoader, policy};

fn run<S: Strategy>(cases: u32, inputs: S, test: impl Fn(S::Value) -> TestCaseResult) {
    let seed = std::env::var("DROVER_FUZZ").map_or(1, |seed| seed.parse().unwrap());
    let mut config =
        Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    TestRunner::new(config).run(&inputs, test).unwrap();
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "{", "}", "[", "]", "(", ")", "\"", "`", "\\", "=", ":", ",", ".", "\n", "\r\n", "#", "/*", "*/",
    "<<A\n", "<<-\n", "\nA\n", "null", "true", "not ", "é", "\u{feff}", "\u{2003}", "\0", "𝄞", "\\ud800",
    "0", "-1", "65536", "1e999", "NaN", "18446744073709551615", "99999999999999999999999999999999999999999",
    "{{", "}}", "${", "*", "/", "h", "TiB",
];

/// What is done, to which token, and with which other token or piece.
type Edit = (u8, Pick, Pick);

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    vec(any::<Edit>(), 1..4)
}

fn damaged(text: &str, edits: &[Edit]) -> String {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let letters: Vec<char> = text.chars().collect();
    let mut tokens: Vec<String> =
        letters.chunk_by(|a, b| is_word(*a) && is_word(*b)).map(String::from_iter).collect();
    for (kind, at, other) in edits {
        let words: Vec<usize> =
            (0..tokens.len()).filter(|at| tokens[*at].starts_with(is_word)).collect();
        if words.is_empty() {
            break;
        }
        let word = *at.get(&words);
        let piece = *other.get(PIECES);
        let at = at.index(tokens.len());
        let from = other.index(tokens.len());
        // Changing a word mostly leaves the syntax whole, and so reaches what lies behind it.
        match kind % 10 {
            0..=2 => tokens[word] = piece.to_owned(),
            3 | 4 => tokens[word] = tokens[*other.get(&words)].clone(),
            5 => tokens.insert(at, piece.to_owned()),
            6 => drop(tokens.remove(at)),
            7 => tokens.swap(at, from),
            8 => tokens.insert(at, tokens[from..tokens.len().min(from + 12)].concat()),
            _ => tokens.insert(at, other.get(&["(", "[", "a {", "not ", "{\"a\":"]).repeat(3000)),
        }
    }
    tokens.concat()
}

fn record() -> Value {
    json!({
        "Name": "web", "Count": 3, "Score": 0.5, "Stop": false, "Parent": null, "Empty": [],
        "Tags": ["a", "é"], "Meta": { "team": "red", "a/b": "c" }, "Groups": [{ "Tasks": [1, 2] }],
    })
}

/// A filter, and whether it holds for [`record`].
fn filter() -> impl Strategy<Value = (String, bool)> {
    let tests = [
        ("Name == web", true),
        ("Name != \"w\\u0065b\"", false),
        ("Count == 3", true),
        ("Score == 0.50", true),
        ("Stop == true", false),
        ("Parent is nil", true),
        ("Empty is not empty", false),
        ("\"é\" in Tags", true),
        ("team not in Meta", false),
        ("Meta[\"team\"] contains `e`", true),
        ("\"/Meta/a~1b\" == c", true),
        ("Meta.absent is empty", true),
        ("Name matches `^w.{2}$`", true),
        ("Groups.0.Tasks[1] == 1", false),
        ("any Meta as key, value { key == team and value == red }", true),
        ("all Groups as group { any group.Tasks as task { task == 3 } }", false),
        ("all Empty as item { item == 1 }", true),
    ];
    let test = select(tests.to_vec()).prop_map(|(text, holds)| (text.to_owned(), holds));
    test.prop_recursive(3, 8, 2, |inner| {
        (0..4, inner.clone(), inner).prop_map(|(kind, (a, this), (b, that))| match kind {
            0 => (format!("not ({a})"), !this),
            1 => (format!("({a}) and ({b})"), this && that),
            2 => (format!("{a} or {b}"), this || that),
            _ => (format!("({a})and not({b})or Stop==true"), this && !that),
        })
    })
}

fn verdict(filter: &str, record: &Value) -> Result<bool, String> {
    Filter::parse(filter)?.holds(record, &mut Budget::new())
}

#[test]
fn filters() {
    let record = record();
    run(2000, (filter(), edits()), |((text, holds), edits)| {
        prop_assert_eq!(verdict(&text, &record), Ok(holds));
        let text = damaged(&text, &edits);
        if let Ok(holds) = verdict(&text, &record) {
            let opposite = verdict(&format!("not ({text})"), &record);
            prop_assert!(opposite == Ok(!holds) || opposite.is_err_and(|why| why.contains("64")));
        }
        Ok(())
    });
}

/// The same settings in HCL1, with a block's only block as its label if `with_labels`.
fn as_hcl(block: &Value, with_labels: bool) -> String {
    let entry = |(key, value): (&String, &Value)| match value.as_object() {
        Some(inner) if with_labels && inner.len() == 1 && inner.values().all(Value::is_object) => {
            format!("{key:?} {}", as_hcl(value, true))
        }
        Some(_) => format!("{key:?} {{ # a block\n{}}}\n", as_hcl(value, with_labels)),
        None => format!("{key:?} = {value}\n"),
    };
    block.as_object().into_iter().flatten().map(entry).collect()
}

/// Some of the settings of `block`, and of the blocks in it.
fn some_of(block: &Value, kept: &mut impl Iterator<Item = bool>) -> Value {
    let Some(fields) = block.as_object() else { return block.clone() };
    let fields: Vec<_> = fields.iter().filter(|_| kept.next() == Some(true)).collect();
    fields.into_iter().map(|(key, value)| (key.clone(), some_of(value, kept))).collect()
}

/// A part of `all` in JSON, and in HCL1 with and without labels.
fn spellings(all: Value) -> impl Strategy<Value = [String; 3]> {
    vec(prop::bool::weighted(0.8), 200).prop_map(move |kept| {
        let part = some_of(&all, &mut kept.into_iter());
        [format!("{part:#}"), as_hcl(&part, false), as_hcl(&part, true)]
    })
}

fn messages(problems: Vec<Diagnostic>) -> Vec<String> {
    let mut messages: Vec<String> = problems.into_iter().map(|problem| problem.message).collect();
    messages.sort();
    messages
}

/// A refusal has causes, and their places are in the text.
fn check_refusal(text: &str, problems: &[Diagnostic]) -> TestCaseResult {
    prop_assert!((1..=100).contains(&problems.len()));
    for at in problems.iter().filter_map(|problem| problem.location.as_ref()) {
        prop_assert!(at.span.end <= text.len() && at.line <= text.split('\n').count());
    }
    Ok(())
}

#[test]
fn policies() {
    let paths =
        json!({ "app/*": { "capabilities": ["read", "list"] }, "é": { "capabilities": ["deny"] } });
    let all = json!({
        "namespace": {
            "default": { "policy": "write", "variables": { "path": paths } },
            "team-*": { "capabilities": ["read-job", "csi-read-volume", "alloc-exec"], "policy": "scale" },
        },
        "node_pool": { "*": { "policy": "read", "capabilities": ["delete"] } },
        "host_volume": { "data-*": { "policy": "deny" } },
        "operator": { "policy": "read", "capabilities": ["snapshot-save"] },
        "node": { "policy": "write" }, "agent": { "policy": "read" }, "plugin": { "policy": "list" },
    });
    run(500, (spellings(all), any::<Pick>(), edits()), |(texts, which, edits)| {
        let [json, blocks, labels] =
            texts.each_ref().map(|text| policy::parse(text).map_err(messages));
        prop_assert_eq!(&json, &blocks);
        prop_assert_eq!(&json, &labels);
        let text = damaged(&texts[which.index(3)], &edits);
        policy::parse(&text).map_or_else(|problems| check_refusal(&text, &problems), |_| Ok(()))
    });
}

/// Loading only reads them: no address in these is dialled.
const SETTINGS: &str = r#"{
  "name": "one", "region": "east", "data_dir": "data", "bind_addr": "127.0.0.1", "log_level": "warn",
  "ports": { "http": 1, "rpc": 2, "serf": 3 }, "addresses": { "rpc": "[::1]" },
  "advertise": { "http": "{{ GetInterfaceIP \"lo\" }}:99", "serf": "localhost" },
  "http_api_response_headers": { "X-Own": "yes" },
  "limits": { "http_max_conns_per_client": 0, "http_max_body_bytes": 1000, "requests_per_second": 5 },
  "acl": { "enabled": true, "token_max_expiration_ttl": "24h", "token_ttl": "30s" },
  "audit": { "enabled": true, "sink": { "file": { "path": "audit.log", "format": "json" } } },
  "telemetry": { "prefix_filter": ["+nomad", "-nomad.raft"], "use_node_name": true },
  "ui": { "label": { "text": "é", "text_color": "red" }, "consul": { "ui_url": "http://localhost" } },
  "tls": { "tls_min_version": "tls13", "ca_file": "ca.pem" }, "autopilot": { "min_quorum": 3 },
  "server": {
    "enabled": true, "bootstrap_expect": 3, "encrypt": "AAAAAAAAAAAAAAAAAAAAAA==", "heartbeat_grace": "1.5s",
    "max_heartbeats_per_second": 0.5, "oidc_issuer": "https://localhost", "num_schedulers": 2,
    "server_join": { "retry_join": ["localhost", "::1", "127.0.0.1:1"], "retry_max": 3 },
    "default_scheduler_config": { "scheduler_algorithm": "spread", "preemption_config": { "batch_scheduler_enabled": true } }
  },
  "client": {
    "enabled": true, "servers": ["localhost"], "min_dynamic_port": 2000, "gc_disk_usage_threshold": 80.5,
    "meta": { "rack.row": 7 }, "reserved": { "cpu": 100, "cores": "0,2-3", "reserved_ports": "22,80-90" },
    "host_volume": { "data": { "path": "volume", "read_only": true } },
    "host_network": { "inner": { "cidr": "127.0.0.0/8", "reserved_ports": "1" } },
    "options": { "driver.denylist": "java, exec", "docker.volumes.enabled": "true" },
    "artifact": { "http_max_size": "100 GiB", "git_timeout": "30m" }, "chroot_env": { "bin": "bin" }
  },
  "plugin": { "raw_exec": { "config": { "enabled": true } }, "docker": { "config": { "gc": { "image": false } } } },
  "consul": { "address": "127.0.0.1:1", "timeout": "5s", "tags": ["a"], "task_identity": { "aud": ["consul.io"], "ttl": "1h" } },
  "vault": { "enabled": false, "address": "http://127.0.0.1:1", "default_identity": { "aud": ["vault.io"] } }
}"#;

#[test]
fn configuration() {
    let all: Value = serde_json::from_str(SETTINGS).unwrap();
    let load = |text: &str| ConfigLoader::new().text("agent.hcl", text).load();
    assert_eq!(load(&all.to_string()).err().map(|error| error.to_string()), None);
    run(200, (spellings(all), any::<Pick>(), edits()), |(texts, which, edits)| {
        let [json, blocks, labels] = texts.each_ref().map(|text| {
            let config = load(text).map_err(|error| messages(error.problems))?;
            let server = config.server;
            let client = config.client;
            let server = server.map(|server| server.join);
            let client = client.map(|client| client.node);
            Ok::<_, Vec<String>>((config.http, config.warnings, server, client))
        });
        prop_assert_eq!(&json, &blocks);
        prop_assert_eq!(&json, &labels);
        let text = damaged(&texts[which.index(3)], &edits);
        load(&text).map_or_else(|error| check_refusal(&text, &error.problems), |_| Ok(()))
    });
}

#[test]
fn a_filter_that_would_run_for_hours_is_refused() {
    let record = json!({ "List": vec![0; 1000] });
    let loops = format!("{}item == 1{}", "any List as item { ".repeat(4), " }".repeat(4));
    let patterns = ["List matches `\\w{9}`"; 17].join(" or ");

    assert!(verdict(&loops, &record).unwrap_err().contains("1000000 steps"));
    assert!(verdict(&patterns, &record).unwrap_err().contains("16 patterns"));
}

#[test]
fn a_policy_with_countless_mistakes_is_refused_for_the_first_hundred() {
    let paths = "path \"a\" { wrong = 1 }\n".repeat(50_000);
    let text = format!("namespace \"{}\" {{ variables {{ {paths} }} }}", "n".repeat(1 << 20));

    let problems = messages(policy::parse(&text).unwrap_err());

    assert_eq!(problems.len(), 100);
    assert!(problems.iter().all(|message| message.len() < 300));
}
