//! Runs the example.

use std::process::Command;

#[test]
fn a_bid_survives_the_loss_of_the_leader() {
    let output = Command::new(env!("CARGO_BIN_EXE_state-machine")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text.lines().filter_map(|line| line.strip_prefix("server ")?.split_once(' '));
    let (servers, events): (Vec<_>, Vec<_>) = lines.unzip();
    let expected = [
        "takes a bid of 100; the highest is 100",
        "is lost",
        "takes a bid of 70; the highest is 100",
    ];
    assert_eq!(events, expected);
    assert!(servers[0] == servers[1] && servers[1] != servers[2], "{text}");
}
