//! The example as a whole program.

use std::process::Command;

#[test]
fn it_runs_its_job_to_the_end_in_fifteen_lines() {
    let output = Command::new(env!("CARGO_BIN_EXE_embedded-cluster")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stdout).matches("hello from hello.").count(), 3);
    assert!(include_str!("../src/main.rs").lines().count() <= 15);
}
