//! Runs the example.

use std::process::Command;

#[test]
fn a_rolling_update_finishes_and_nothing_is_left() {
    let temporary = tempfile::tempdir().unwrap();
    let mut example = Command::new(env!("CARGO_BIN_EXE_orchestrator"));
    let output = example.env("TMPDIR", temporary.path()).output().unwrap();

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected = r#"v1: the deployment is successful, and Consul lists ["v1", "v1"]
v2: the deployment is successful, and Consul lists ["v2", "v2"]
stopped: 4 allocations have run, and Consul lists 0
"#;
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}
