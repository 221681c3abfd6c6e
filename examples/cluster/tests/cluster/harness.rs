//! Starting agents, and talking to them.

use std::fmt::Debug;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A task that ends with its test's folder, so that none outlives a killed agent for long.
pub(crate) const IDLE: &str = "while [ -d $NOMAD_ALLOC_DIR ]; do sleep 0.2; done";
pub(crate) const SERVER: &str = "server {\nenabled = true\nbootstrap_expect = 1\n}";
pub(crate) const ACL: &str = "acl { enabled = true, token_min_expiration_ttl = \"1ms\" }";
pub(crate) const JOIN_SECRET: &str = "join_secret = \"0123456789abcdefghijklmnopqrstuvwxyz\"";
pub(crate) const CLIENT: &str = "client { enabled = true }";

const NO_DOCKER: &str = "unix:///nonexistent/docker.sock";

/// The program, with nothing of this process's environment that could name another agent.
pub(crate) fn program() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cluster"));
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("DOCKER_HOST", NO_DOCKER);
    command
}

pub(crate) fn job(name: &str, script: &str, top: &str, group: &str) -> String {
    let task = format!(
        "task \"main\" {{\ndriver = \"raw_exec\"\nconfig {{\ncommand = \"/bin/sh\"\nargs = [\"-c\", {script:?}]\n}}\n}}"
    );
    format!("job {name:?} {{\n{top}\ngroup \"web\" {{\n{group}\n{task}\n}}\n}}\n")
}

/// Waits until `probe` gives what `is_wanted`.
#[track_caller]
pub(crate) fn until<T: Debug>(mut probe: impl FnMut() -> T, is_wanted: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        let seen = probe();
        if is_wanted(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "it never happened; last seen: {seen:?}");
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// Below the kernel's own range, so that no outgoing connection takes it while an agent restarts.
pub(crate) fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let ports = std::iter::repeat_with(|| {
        10_000
            + (std::process::id() as u16 % 20) * 400
            + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
    });
    ports.into_iter().find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// The status and the body; status 0 if nothing answers.
pub(crate) fn http(address: &str, method: &str, path: &str, body: &str) -> (u16, String) {
    http_with(address, method, path, &[], body)
}

pub(crate) fn http_with(
    address: &str,
    method: &str,
    path: &str,
    headers: &[&str],
    body: &str,
) -> (u16, String) {
    let (mut answer, headers) = (
        String::new(),
        headers.iter().map(|line| format!("{line}\r\n")).collect::<Vec<_>>().concat(),
    );
    let _may_fail = TcpStream::connect(address).and_then(|mut socket| {
        let _may_be_refused_early = write!(
            socket,
            "{method} {path} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        socket.read_to_string(&mut answer)
    });
    answer
        .split_once("\r\n\r\n")
        .map_or((0, String::new()), |(head, body)| (head[9..12].parse().unwrap(), body.to_owned()))
}

/// A process that is killed when this is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _may_have_ended = (self.0.kill(), self.0.wait());
    }
}

pub(crate) struct Agent {
    pub(crate) process: Option<Process>,
    pub(crate) http: String,
    pub(crate) rpc: String,
    pub(crate) gossip: String,
    /// What requests and commands are made with.
    pub(crate) token: String,
    /// Variables that it has from its next start on.
    pub(crate) variables: Vec<(&'static str, String)>,
    dir: TempDir,
    /// Stands where Consul would, and never answers.
    _no_consul: TcpListener,
}

impl Agent {
    /// A server and a client.
    pub(crate) fn alone() -> Self {
        Self::start(&[SERVER, CLIENT])
    }

    pub(crate) fn start(settings: &[&str]) -> Self {
        let (dir, [http, rpc, serf], no_consul) = (
            tempfile::tempdir().unwrap(),
            [(); 3].map(|()| free_port()),
            TcpListener::bind("127.0.0.1:0").unwrap(),
        );
        let base = format!(
            r#"name = "agent-{http}"
            data_dir = "data"
            bind_addr = "127.0.0.1"
            ports {{ http = {http}, rpc = {rpc}, serf = {serf} }}
            consul {{ address = "{}", timeout = "10ms", auto_advertise = false, server_auto_join = false, client_auto_join = false }}
            autopilot {{ server_stabilization_time = "100ms" }}
            client {{ network_interface = "lo", cpu_total_compute = 4000, memory_total_mb = 4096, gc_disk_usage_threshold = 100, gc_inode_usage_threshold = 100 }}
            plugin "raw_exec" {{ config {{ enabled = true }} }}
            "#,
            no_consul.local_addr().unwrap()
        );
        std::fs::write(dir.path().join("agent.hcl"), base + &settings.join("\n")).unwrap();
        let [http, rpc, gossip] = [http, rpc, serf].map(|port| format!("127.0.0.1:{port}"));
        let mut agent = Self {
            process: None,
            http,
            rpc,
            gossip,
            token: String::new(),
            variables: Vec::new(),
            dir,
            _no_consul: no_consul,
        };
        agent.restart();
        agent
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub(crate) fn kill(&mut self) {
        self.process = None;
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        let log =
            std::fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        // So that a limit on the size of its files makes its writes fail, as a full disk would.
        // The limit on open files is low, as under a service manager.
        let script = "trap '' XFSZ; ulimit -Sn 256; exec \"$0\" agent -config agent.hcl";
        let mut child = Command::new("/bin/sh")
            .args(["-c", script])
            .arg(program().get_program())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("DOCKER_HOST", NO_DOCKER)
            .envs(self.variables.clone())
            .current_dir(self.dir())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        let has_started = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .any(|line| line.unwrap().starts_with("Node ID"));
        self.process = Some(Process(child));
        assert!(has_started, "{}", self.log());
    }

    /// Adds settings that win over its others, from its next start on.
    pub(crate) fn amend(&self, settings: &str) {
        let before = std::fs::read_to_string(self.path("agent.hcl")).unwrap();
        std::fs::write(self.path("agent.hcl"), format!("{before}\n{settings}\n")).unwrap();
    }

    /// Stops it, and gives the reason for which it does not start again.
    #[track_caller]
    pub(crate) fn refusal_to_start(&mut self) -> String {
        self.kill();
        let mut command = program();
        command.args(["agent", "-config", "agent.hcl"]).current_dir(self.dir());
        let mut process =
            Process(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
        assert!(!until(|| process.0.try_wait().unwrap(), Option::is_some).unwrap().success());
        std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap()
    }

    /// What a client needs to find this server.
    pub(crate) fn served(&self) -> String {
        format!("client {{ enabled = true, servers = [{:?}] }}", self.rpc)
    }

    pub(crate) fn limit_files(&self, bytes: Option<u64>) {
        let limit = Rlimit { current: bytes, maximum: None };
        prlimit(Some(Pid::from_child(&self.process.as_ref().unwrap().0)), Resource::Fsize, limit)
            .unwrap();
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    /// What another server needs to join this one.
    pub(crate) fn joined(&self) -> String {
        format!(
            "server {{ server_join {{ retry_join = [{:?}], retry_interval = \"100ms\" }} }}",
            self.gossip
        )
    }

    /// Null unless the answer is a success.
    pub(crate) fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.ask(&self.token, "GET", path, &Value::Null).1)
            .unwrap_or_default()
    }

    pub(crate) fn ask(&self, token: &str, method: &str, path: &str, body: &Value) -> (u16, String) {
        let path = if path.starts_with('/') { path.to_owned() } else { format!("/v1/{path}") };
        http_with(
            &self.http,
            method,
            &path,
            &[&format!("X-Nomad-Token: {token}")],
            &body.to_string(),
        )
    }

    pub(crate) fn status(&self, token: &str, path: &str) -> u16 {
        self.ask(token, "GET", path, &Value::Null).0
    }

    #[track_caller]
    pub(crate) fn put(&self, path: &str, body: Value) -> Value {
        let (status, text) = self.ask(&self.token, "PUT", path, &body);
        assert_eq!(status, 200, "{path}: {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// One with access control, which holds the first token.
    pub(crate) fn guarded(settings: &[&str]) -> Self {
        let mut agent = Self::start(&[settings, &[ACL]].concat());
        agent.token = text(&agent.put("acl/bootstrap", Value::Null)["SecretID"]);
        agent
    }

    /// A client token with one policy, both called `name`.
    pub(crate) fn token_with(&self, name: &str, rules: &str) -> String {
        self.put(&format!("acl/policy/{name}"), json!({ "Rules": rules }));
        text(
            &self.put(
                "acl/token",
                json!({
                    "Name": name, "Type": "client", "Policies": [name],
                }),
            )["SecretID"],
        )
    }

    /// A file of an allocation, once it is there and not empty.
    #[track_caller]
    pub(crate) fn file(&self, alloc: &str, path: &str) -> String {
        until(
            || {
                std::fs::read_to_string(self.path(&format!("data/alloc/{alloc}/{path}")))
                    .unwrap_or_default()
            },
            |text| !text.is_empty(),
        )
    }

    /// One field of each record of a list.
    pub(crate) fn column(&self, path: &str, field: &str) -> Vec<String> {
        let text = |record: &Value| {
            record[field].as_str().map_or_else(|| record[field].to_string(), str::to_owned)
        };
        self.get(path).as_array().into_iter().flatten().map(text).collect()
    }

    pub(crate) fn try_cli(&self, arguments: &str) -> Output {
        program()
            .args(arguments.split(' '))
            .env("NOMAD_ADDR", format!("http://{}", self.http))
            .env("NOMAD_TOKEN", &self.token)
            .current_dir(self.dir())
            .output()
            .unwrap()
    }

    #[track_caller]
    pub(crate) fn cli(&self, arguments: &str) -> String {
        let output = self.try_cli(arguments);
        assert!(output.status.success(), "{arguments}: {}", said(&output));
        said(&output)
    }

    /// Writes the job file, and gives it to a command.
    pub(crate) fn with_job(&self, command: &str, job: &str) -> Output {
        std::fs::write(self.path("job.hcl"), job).unwrap();
        self.try_cli(&format!("{command} job.hcl"))
    }

    #[track_caller]
    pub(crate) fn run(&self, job: &str) {
        let output = self.with_job("job run -detach", job);
        assert!(output.status.success(), "{}", said(&output));
    }

    /// The id of the job's newest allocation, once `count` of them have this status.
    #[track_caller]
    pub(crate) fn wait_allocs(&self, job: &str, count: usize, status: &str) -> String {
        let of_status = || {
            self.get(&format!("job/{job}/allocations"))
                .as_array()
                .into_iter()
                .flatten()
                .filter(|alloc| alloc["ClientStatus"] == status)
                .cloned()
                .collect::<Vec<_>>()
        };
        let allocs = until(of_status, |allocs| allocs.len() == count);
        allocs
            .iter()
            .max_by_key(|alloc| alloc["CreateIndex"].as_u64())
            .map_or(String::new(), |alloc| alloc["ID"].as_str().unwrap().to_owned())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
        drover_alloc_runner::unmount_secrets(&self.path("data/alloc")).unwrap();
        if std::thread::panicking() {
            eprintln!("the log of the agent at {}:\n{}", self.http, self.log());
        }
    }
}

/// Both outputs of a command.
pub(crate) fn said(output: &Output) -> String {
    format!(
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    )
}

#[track_caller]
pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// A job whose task has the further blocks `task`.
pub(crate) fn job_with(name: &str, script: &str, group: &str, task: &str) -> String {
    job(name, script, "", group).replace("task \"main\" {", &format!("task \"main\" {{\n{task}"))
}
