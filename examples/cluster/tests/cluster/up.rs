//! `cluster up`, the newcomer's first command.

use std::io::{BufRead, BufReader, Lines};
use std::net::TcpListener;
use std::path::Path;
use std::process::{ChildStdout, Stdio};

use rustix::process::Signal;

use crate::harness::{Process, http, program};

const HELLO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../jobs/hello.nomad.hcl");

struct Up(Process, Lines<BufReader<ChildStdout>>, Vec<String>);

impl Up {
    fn start(temporary: &Path, flags: &[&str]) -> Self {
        let mut child = program()
            .arg("up")
            .args(flags)
            .current_dir(temporary)
            .env("TMPDIR", temporary)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(Process(child), lines, Vec::new())
    }

    /// What follows `marker` in the first line that has it.
    fn after(&mut self, marker: &str) -> String {
        loop {
            if let Some((_, rest)) = self.2.iter().find_map(|line| line.split_once(marker)) {
                return rest.to_owned();
            }
            let line = self.1.next().unwrap_or_else(|| panic!("no {marker:?} in {:#?}", self.2));
            self.2.push(line.unwrap());
        }
    }

    fn addresses(&mut self) -> [String; 2] {
        [0, 1].map(|index| self.after(&format!("hello.web[{index}] is healthy at http://")))
    }

    fn interrupt(mut self) {
        self.0.signal(Signal::INT);
        assert!(self.0.0.wait().unwrap().success());
    }
}

#[test]
fn the_example_serves_on_other_ports_if_it_must_and_leaves_nothing_behind() {
    let (temporary, taken) =
        (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut up = Up::start(
        temporary.path(),
        &["-var", "greeting=Ahoy", "-port", &taken.local_addr().unwrap().port().to_string()],
    );
    up.after("is taken");
    let addresses = up.addresses();
    assert_eq!(http(&addresses[1], "GET", "/there", ""), (200, "Ahoy from hello.web[1]\n".into()));
    up.after("hello.web[1] server | GET /there");
    assert!(
        http(&up.after("NOMAD_ADDR=http://"), "GET", "/v1/service/hello", "")
            .1
            .contains(addresses[0].split_once(':').unwrap().1)
    );

    up.interrupt();
    assert_eq!(addresses.map(|address| http(&address, "GET", "/", "").0), [0, 0]);
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_data_folder_keeps_the_state_but_not_the_tasks() {
    let folder = tempfile::tempdir().unwrap();
    for version in [0, 2] {
        let mut up = Up::start(
            folder.path(),
            &["-port=0", "-data-dir", folder.path().to_str().unwrap(), HELLO],
        );
        let [address, _] = up.addresses();
        assert!(
            http(&up.after("NOMAD_ADDR=http://"), "GET", "/v1/job/hello", "")
                .1
                .contains(&format!("\"Version\":{version}"))
        );
        up.interrupt();
        assert_eq!(http(&address, "GET", "/", "").0, 0);
    }
}

#[test]
fn several_servers_and_clients_share_the_machine() {
    let temporary = tempfile::tempdir().unwrap();
    let mut up = Up::start(temporary.path(), &["-port=0", "-servers", "3", "-clients", "3"]);
    let (api, _) = (up.after("NOMAD_ADDR=http://"), up.addresses());
    let count = |path: &str, text: &str| http(&api, "GET", path, "").1.matches(text).count();
    assert_eq!(
        (
            count("/v1/operator/raft/configuration", "\"Voter\":true"),
            count("/v1/nodes", "\"ready\"")
        ),
        (3, 3)
    );
    up.interrupt();
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
fn it_can_start_with_no_job() {
    let temporary = tempfile::tempdir().unwrap();
    let mut up = Up::start(temporary.path(), &["-port=0", "-empty"]);
    assert_eq!(http(&up.after("NOMAD_ADDR=http://"), "GET", "/v1/jobs", "").1.trim(), "[]");
    up.interrupt();
}
