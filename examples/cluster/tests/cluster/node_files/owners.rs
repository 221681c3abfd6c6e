//! Who owns a task's artifacts and templates.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::{NOBODY, is_skipped_without_root, start, stop, task};
use crate::harness::*;

/// The address of a web server that answers every request with `body`.
fn serve(body: Vec<u8>) -> String {
    use std::io::{BufRead, BufReader, Write};

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
            let _may_be_gone = socket.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat());
        }
    });
    address
}

#[test]
fn files_are_the_agents_unless_the_job_gives_them_to_a_user() {
    if is_skipped_without_root("files_are_the_agents_unless_the_job_gives_them_to_a_user") {
        return;
    }
    let agent = Agent::alone();
    let pack = "mkdir d; touch d/f; ln -s f d/link; tar -c d";
    let archive = Command::new("sh").args(["-ec", pack]).current_dir(agent.dir()).output().unwrap();
    let source = format!("source = \"http://{}/a.tar\"", serve(archive.stdout));
    let blocks = format!(
        "artifact {{\n{source}\ndestination = \"local/plain\"\n}}\n\
         artifact {{\n{source}\ndestination = \"local/given\"\nchown = true\n}}\n\
         artifact {{\n{source}\ndestination = \"../alloc/data\"\nchown = true\n}}\n\
         template {{\ndata = \"x\"\ndestination = \"local/closed\"\nperms = \"600\"\n}}\n\
         template {{\ndata = \"x\"\ndestination = \"local/ids\"\nuid = 7\ngid = 8\n}}"
    );
    let named = format!("{blocks}\nuser = \"daemon\"");
    let tasks = [
        task("usual", "exec", &blocks),
        task("named", "exec", &named),
        task("raw", "raw_exec", &blocks),
    ];

    let root = agent.path(&format!("data/alloc/{}", start(&agent, "web", &tasks)));

    assert_eq!(root.join("alloc/data").metadata().unwrap().uid(), 0);
    for (task, user) in [("usual", NOBODY), ("named", 1), ("raw", 0)] {
        let found =
            |path: &str| root.join(task).join("local").join(path).symlink_metadata().unwrap();
        for path in ["plain", "plain/d", "plain/d/f", "closed"] {
            assert_eq!(found(path).uid(), 0, "{task}: {path}");
        }
        for path in ["given", "given/d", "given/d/f", "given/d/link"] {
            assert_eq!(found(path).uid(), user, "{task}: {path}");
        }
        assert_eq!((found("ids").uid(), found("ids").gid()), (7, 8));
    }
    stop(&agent, "web");
}
