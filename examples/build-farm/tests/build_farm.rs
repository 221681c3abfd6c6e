//! The example as a whole program.

use std::process::Command;

#[test]
fn it_runs_all_that_fits_and_explains_the_rest_in_forty_lines() {
    let output = Command::new(env!("CARGO_BIN_EXE_build-farm")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let said = String::from_utf8(output.stdout).unwrap();
    let started = |work: &str, node: &str| {
        said.lines().filter(|line| line.contains(work) && line.ends_with(node)).count()
    };
    assert_eq!([started("shaders", "m1"), started("firmware", "m2")], [6, 3], "{said}");
    assert!(said.ends_with("1 waiting for a node\n  2 nodes: 2 fail arch\n"), "{said}");
    assert!(include_str!("../src/main.rs").lines().count() <= 40);
}
