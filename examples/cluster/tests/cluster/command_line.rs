//! What all commands share, and those that need no agent.

use std::path::Path;
use std::process::Stdio;

use crate::harness::{program, said};

fn run(folder: &Path, arguments: &str) -> (Option<i32>, String) {
    let output = program().args(arguments.split_whitespace()).current_dir(folder).output().unwrap();
    (output.status.code(), said(&output))
}

#[test]
fn every_command_has_help() {
    let (mut pending, mut seen) = (vec![String::new()], 0);
    while let Some(command) = pending.pop() {
        let (code, help) = run(Path::new("/"), &format!("{command} -help"));
        assert_eq!(code, Some(0), "{command}: {help}");
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty())
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next());
        pending
            .extend(listed.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen > 80, "only {seen} commands were found");
}

#[test]
fn flags_take_one_dash_or_two_and_switches_take_values() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("j.hcl"), "variable \"n\" {}\njob \"j\" { name = var.n }")
        .unwrap();
    for flags in [
        "-output -var n=-x",
        "--output --var=n=-x",
        "-output=true -detach=false -var=n=-x -hcl2-strict=false -var other=1",
    ] {
        let (code, json) = run(folder.path(), &format!("job run {flags} j.hcl"));
        assert!(code == Some(0) && json.contains("\"Name\": \"-x\""), "{flags}: {json}");
    }
    let (code, error) = run(folder.path(), "job run -outptu j.hcl");
    assert!(code == Some(1) && error.contains("--output"), "{error}");
}

#[test]
fn fmt_checks_rewrites_and_leaves_a_broken_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    std::fs::write(
        folder.path().join("a.nomad"),
        "job \"a\" {\ntype=\"batch\" # why\n      priority =  10\n}",
    )
    .unwrap();
    assert_eq!(run(folder.path(), "fmt -check"), (Some(1), "./a.nomad\n".into()));
    std::fs::write(folder.path().join("0.hcl"), "job   {").unwrap();
    let (code, text) = run(folder.path(), "fmt");
    assert!(code == Some(1) && text.contains("0.hcl:1:7"), "{text}");
    assert_eq!(
        [read("0.hcl"), read("a.nomad")],
        ["job   {", "job \"a\" {\n  type     = \"batch\" # why\n  priority = 10\n}\n"]
    );
    assert_eq!(run(folder.path(), "fmt -check a.nomad"), (Some(0), String::new()));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = program().arg("version").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), said(&output)), (Some(0), String::new()));
}

#[test]
fn bash_completes_a_command() {
    let script = said(&crate::harness::program().args(["completions", "bash"]).output().unwrap());
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("s"), script + "COMP_WORDS=(cluster job exp); COMP_CWORD=2; _cluster cluster exp job; echo ${COMPREPLY[@]}").unwrap();
    assert_eq!(
        said(&std::process::Command::new("bash").arg(dir.path().join("s")).output().unwrap()),
        "explain\n"
    );
}
