//! Reading configuration files.

use drover_agent::{AgentConfig, ConfigLoader};
use drover_model::Period;

const HCL: &str = r#"
# HCL1: quoted keys, blocks written with `=`, and all three kinds of comment.
data_dir = "/srv/drover" // trailing
ports = { http = 1234 }
/* a
   block */
advertise { http = "{{ GetInterfaceIP \"lo\" }}:99" }
server {
  enabled         = true
  heartbeat_grace = "3s"
  server_join { retry_join = ["one.example", "10.0.0.1:1", "::1",] }
}
client {
  enabled = "true"
  meta { "rack.row" = 7, note = <<-EOF
    two
    lines
    EOF
  }
  host_volume "data" { path = "/data", read_only = true }
}
plugin "raw_exec" { config { enabled = true } }
"#;

const JSON: &str = r#"{
  "data_dir": "/srv/drover", "ports": { "http": 1234 }, "advertise": [{ "http": "127.0.0.1:99" }],
  "server": { "enabled": true, "heartbeat_grace": "3s", "server_join": { "retry_join": ["one.example", "10.0.0.1:1", "::1"] } },
  "client": { "enabled": true, "meta": { "rack.row": "7", "note": "two\nlines\n" }, "host_volume": [{ "data": [{ "path": "/data", "read_only": true }] }] },
  "plugin": { "raw_exec": { "config": { "enabled": true } } }
}"#;

fn load(text: &str) -> Result<AgentConfig, String> {
    ConfigLoader::new().text("agent.hcl", text).load().map_err(|error| error.to_string())
}

#[test]
fn hcl1_and_json_say_the_same_however_they_are_saved() {
    let folder = tempfile::tempdir().unwrap();
    for text in [
        HCL.to_owned(),
        JSON.to_owned(),
        format!("\u{feff}{}", HCL.replace('\n', "\r\n").trim_end()),
    ] {
        std::fs::write(folder.path().join("agent.hcl"), text).unwrap();
        let config = ConfigLoader::new().path(folder.path()).load().unwrap();
        let (server, client) = (config.server.unwrap(), config.client.unwrap());
        assert_eq!(
            (config.http.bind.to_string(), config.http.advertise),
            ("0.0.0.0:1234".into(), Some("127.0.0.1:99".into()))
        );
        assert_eq!(
            (server.heartbeat_grace, server.join.join(" ")),
            (Period::from_secs(3), "one.example:4648 10.0.0.1:1 [::1]:4648".into())
        );
        assert_eq!(
            (&*client.node.meta["rack.row"], &*client.node.meta["note"]),
            ("7", "two\nlines\n")
        );
        assert!(
            client.node.host_volumes["data"].read_only
                && client.denied_drivers.is_empty()
                && config.warnings.is_empty()
        );
    }
}

#[test]
fn each_setting_for_templates_is_taken() {
    let with = |lines: &str| {
        load(&format!("data_dir = \"/d\"\nclient {{\nenabled = true\ntemplate {{\n{lines}\n}}\n}}"))
    };
    let config = with(
        r#"function_denylist = ["env"], disable_file_sandbox = true, max_stale = "3s", block_query_wait = "4s"
        wait { min = "1s", max = "2s" }
        wait_bounds { max = "9s" }
        vault_retry { attempts = 5, backoff = "6s", max_backoff = "7s" }"#,
    )
    .unwrap();
    assert!(config.warnings.is_empty());
    let client = config.client.unwrap();
    let (settings, retry) = (&client.templates, client.templates.vault_retry);
    assert_eq!(settings.function_denylist, ["env"]);
    assert!(settings.disable_file_sandbox && retry.attempts == 5);
    let waits = [settings.wait.min, settings.wait.max, settings.wait_bounds.max];
    assert_eq!(waits, [1, 2, 9].map(Period::from_secs).map(Some));
    let times =
        [client.template_max_stale, client.template_query_wait, retry.backoff, retry.max_backoff];
    assert_eq!(times, [3, 4, 6, 7].map(Period::from_secs));

    assert!(
        with("function_denylist = []")
            .unwrap()
            .client
            .unwrap()
            .templates
            .function_denylist
            .is_empty()
    );
    assert!(with(r#"wait { min = "2s", max = "1s" }"#).err().unwrap().contains("less than `min`"));
}

#[test]
fn a_folders_files_merge_in_the_order_of_their_names() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("1.hcl", HCL),
        ("2.json", r#"{"ports": {"http": 5}, "client": {"meta": {"more": "yes"}}}"#),
        ("3.txt", "rubbish"),
        (".4.hcl", "rubbish"),
    ];
    files
        .into_iter()
        .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let config = ConfigLoader::new().path(folder.path()).load().unwrap();
    assert_eq!((config.http.bind.port(), config.client.unwrap().node.meta.len()), (5, 3));
}

#[test]
fn every_mistake_is_named_with_its_place() {
    let errors = load("datacentre = \"a\"\nports { http = 70000 }\nserver {\n  enabled = true\n  heartbeat_grace = 3\n}\nsentinel { x = 1 }\nclient = 1").err().unwrap();
    let starts = [
        "agent.hcl:1:1: there is no setting `datacentre`",
        "agent.hcl:2:9: `ports.http` cannot be \"70000\"",
        "agent.hcl:5:3: `server.heartbeat_grace` cannot be \"3\"",
        "agent.hcl:7:1: `sentinel` is not supported",
        "agent.hcl:8:1: `client` must be a block",
        "`data_dir` must be set",
    ];
    assert!(
        errors.lines().count() == starts.len()
            && errors.lines().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{errors}"
    );
    assert!(errors.contains("did you mean `datacenter`?"));
    let syntax = [
        ("a {\n b = 1\n", "1:3: this block is not closed"),
        ("\nname = bare", "2:8: text needs quotes"),
        ("name \"x\"\nregion = \"y\"", "1:1: expected `=`"),
        (&"a {".repeat(999), "64 levels"),
    ];
    for (text, error) in syntax {
        assert!(load(text).err().unwrap().contains(error), "{:?}", load(text).err());
    }
}

#[test]
fn tuning_gets_one_warning_and_raw_exec_and_open_ports_are_not_passed_over() {
    let config = load("data_dir = \"d\"\nserver { num_schedulers = 2, raft_protocol = 3 }\nclient { enabled = true }\nvault { enabled = false }").unwrap();
    assert_eq!(
        config.warnings,
        ["these settings have no effect on Drover: server.num_schedulers, server.raft_protocol"]
    );
    assert!(config.exposure().unwrap().contains("HTTP on 0.0.0.0:4646"));
    assert_eq!(config.client.unwrap().denied_drivers, ["raw_exec"]);
    assert_eq!(ConfigLoader::dev().load().unwrap().exposure(), None);
}

#[test]
fn a_log_backend_is_honoured_or_refused_by_name() {
    let with = |settings: &str| {
        load(&format!(
            "data_dir = \"d\"\nserver {{ enabled = true, raft_logstore {{ {settings} }} }}"
        ))
    };
    let backend = |name: &str| {
        with(&format!("backend = {name:?}"))
            .map(|config| config.server.unwrap().log_backend.unwrap().to_string())
    };

    assert_eq!(backend("wal").unwrap(), "wal");
    assert!(backend("boltdb").unwrap_err().contains("no backend \"boltdb\"; use \"wal\""));
    match backend("sled") {
        Ok(name) => assert_eq!(name, "sled"),
        Err(refusal) => assert!(!cfg!(feature = "sled") && refusal.contains("the feature `sled`")),
    }
    let tuned = with("wal { segment_size_mb = 32 }").unwrap();
    assert!(tuned.warnings[0].ends_with("server.raft_logstore.wal"));
    assert_eq!(tuned.server.unwrap().log_backend, None);
}
