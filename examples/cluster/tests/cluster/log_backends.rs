//! A server's log in sled, and moving it between the backends.

use std::fs;
use std::os::unix::fs::chown;
use std::process::Command;

use crate::harness::{ACL, Agent, IDLE, SERVER, job, said, until};

const MIGRATE: &str = "operator raft migrate-backend";

fn backend(name: &str) -> String {
    format!("server {{ raft_logstore {{ backend = {name:?} }} }}")
}

fn run(server: &Agent, name: &str) {
    server.run(&job(name, IDLE, "", ""));
}

/// The name, size and time of change of everything in the server's folder.
fn listing(server: &Agent) -> String {
    let mut find = Command::new("find");
    said(&find.arg(server.path("data/server")).args(["-printf", "%p %s %T@\n"]).output().unwrap())
}

#[test]
fn a_server_moves_to_sled_and_back_and_never_starts_on_the_wrong_backend() {
    let mut server = Agent::start(&[SERVER]);
    assert!(server.path("data/server/raft/segments-v1").exists());
    for to in ["sled", "wal"] {
        run(&server, &format!("before-{to}"));
        let migrate = format!("{MIGRATE} -backend {to}");
        assert!(said(&server.try_cli(&format!("{migrate} data"))).contains("stop the server"));
        server.kill();

        let before = listing(&server);
        server.amend(&backend(to));
        assert!(server.refusal_to_start().contains(&migrate));
        assert_eq!(listing(&server), before);

        assert!(server.cli(&format!("{migrate} data")).contains("Moved the log"));
        assert!(server.cli(&format!("{migrate} data")).contains("already"));
        server.restart();
    }
    assert_eq!(server.column("jobs", "ID"), ["before-sled", "before-wal"]);
}

#[test]
fn with_no_setting_a_server_takes_the_backend_of_its_folder_and_misses_a_lost_log() {
    let mut server = Agent::start(&[SERVER]);
    run(&server, "kept");
    server.kill();
    server.cli(&format!("{MIGRATE} -backend sled data"));
    server.restart();
    assert_eq!(server.column("jobs", "ID"), ["kept"]);
    server.kill();

    // As a crash between the migration's two renames leaves it.
    let log = server.path("data/server/raft/sled-v1");
    let copy = Command::new("cp").arg("-a").arg(&log).arg(server.path("copy")).status();
    assert!(copy.unwrap().success());
    server.cli(&format!("{MIGRATE} -force data"));
    fs::rename(server.path("copy"), &log).unwrap();
    assert!(
        server.refusal_to_start().contains("was cut short; run `operator raft migrate-backend`")
    );
    server.cli(&format!("{MIGRATE} -backend sled data"));
    server.restart();
    assert_eq!(server.column("jobs", "ID"), ["kept"]);

    server.kill();
    fs::remove_dir_all(log).unwrap();
    assert!(server.refusal_to_start().contains("it is gone"));
}

#[test]
fn backups_recovery_and_the_check_before_access_control_work_on_sled() {
    let mut server = Agent::start(&[SERVER, &backend("sled")]);
    assert!(server.path("data/server/raft/sled-v1").exists());
    server.cli("config validate agent.hcl");
    run(&server, "saved");
    server.cli("operator snapshot save backup.snap");
    run(&server, "undone");
    server.cli("operator snapshot inspect backup.snap");
    server.cli("operator snapshot restore backup.snap");
    run(&server, "later");

    server.kill();
    server.cli("operator raft recover -data-dir data");
    server.restart();
    assert_eq!(server.column("jobs", "ID"), ["later", "saved"]);

    let _node = Agent::start(&[&server.served()]);
    until(|| server.column("nodes", "Status"), |all| *all == ["ready"]);
    server.amend(ACL);
    assert!(server.refusal_to_start().contains("1 of its clients"));
}

#[test]
fn a_migration_names_what_it_cannot_do() {
    let mut server = Agent::start(&[SERVER]);
    server.kill();
    let refusal = |arguments: &str| {
        let output = server.try_cli(&format!("{MIGRATE} {arguments}"));
        assert!(!output.status.success());
        said(&output)
    };

    assert!(refusal("-backend boltdb data").contains("no backend \"boltdb\""));
    assert!(refusal("-wal-segment-size 32 data").contains("wal-segment-size"));
    assert!(refusal("elsewhere").contains("holds no server"));
    // Only root can give a folder away, or enter another user's.
    if chown(server.path("data/server/raft"), Some(65534), None).is_ok() {
        assert!(refusal("-backend sled data").contains("as that user"));
    }
}
