//! Real servers with their logs on disk, and simulated nodes, as processes that end with this.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use drover_rpc::calls::{GetLeader, ListNodes, Listing};
use drover_rpc::{Dialer, Peer, ServerList};
use rustix::process::{Signal, set_parent_process_death_signal};
use tempfile::TempDir;

use crate::trial::Trial;

const PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Process(pub(super) Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _may_have_ended = (self.0.kill(), self.0.wait());
    }
}

pub(super) struct Server {
    pub(super) http: String,
    rpc: String,
    process: Option<Process>,
}

pub(super) struct Rig {
    pub(super) servers: Vec<Server>,
    /// The position of the server that led when the nodes were ready.
    pub(super) leader: usize,
    nodes: Option<Process>,
    program: PathBuf,
    dir: TempDir,
}

impl Server {
    pub(super) fn peer(&self) -> Peer {
        Peer::new(ServerList::new(Dialer::new(), "global", vec![self.rpc.clone()]))
    }

    /// A connection to this server and no other.
    pub(super) async fn dial(&self) -> Result<Peer> {
        Ok(Dialer::new().dial(&self.rpc, "global").await?)
    }

    pub(super) fn process_id(&self) -> u32 {
        self.process.as_ref().map_or(0, |process| process.0.id())
    }
}

pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Below the kernel's own range, so that no outgoing connection takes one while a server is down.
fn free_ports() -> impl Iterator<Item = u16> {
    (rand::random_range(10_000..19_000)..20_000).filter(|&port| {
        TcpListener::bind(("127.0.0.1", port)).is_ok()
            && UdpSocket::bind(("127.0.0.1", port)).is_ok()
    })
}

impl Rig {
    /// Returns once all nodes are ready. The servers also get the settings in `more`.
    pub(super) async fn start(
        trial: &Trial<'_>,
        servers: usize,
        nodes: u32,
        more: &str,
    ) -> Result<Self> {
        let program = trial.program;
        let seed = trial.seed;
        let mut rig = Self {
            servers: Vec::new(),
            leader: 0,
            nodes: None,
            program: program.to_owned(),
            dir: tempfile::tempdir()?,
        };
        let ports: Vec<u16> = free_ports().take(3 * servers).collect();
        for (number, own) in ports.as_chunks().0.iter().enumerate() {
            let [http, rpc, serf] = own;
            let first = ports[2];
            let settings = format!(
                r#"name = "server-{number}"
                data_dir = "server-{number}"
                bind_addr = "127.0.0.1"
                ports {{ http = {http}, rpc = {rpc}, serf = {serf} }}
                server {{ enabled = true, bootstrap_expect = {servers}, retry_join = ["127.0.0.1:{first}"], retry_interval = "100ms" }}
                {more}"#
            );
            fs::write(rig.dir.path().join(format!("server-{number}.hcl")), settings)?;
            rig.servers.push(Server {
                http: format!("127.0.0.1:{http}"),
                rpc: format!("127.0.0.1:{rpc}"),
                process: None,
            });
            rig.restart(number)?;
        }
        let peer = rig.servers[0].peer();
        let leader =
            rig.until("a leader", async || Ok(peer.call(GetLeader::new()).await.ok())).await?;
        rig.leader = rig
            .servers
            .iter()
            .position(|server| server.rpc == leader)
            .context("the leader is a stranger")?;
        let addresses: Vec<&str> = rig.servers.iter().map(|server| server.rpc.as_str()).collect();
        let flags = format!(
            "-servers {} -count {nodes} -seed {seed} -cpu 40000 -memory 65536 -disk 1000000 -datacenters dc1,dc2,dc3",
            addresses.join(",")
        );
        rig.nodes = Some(rig.spawn("nodes", &format!("simulate nodes {flags}"))?);
        rig.until("the nodes", async || Ok(rig.log("nodes").contains("are ready").then_some(())))
            .await?;
        Ok(rig)
    }

    /// A real client in the datacenter `real`, which runs `raw_exec` tasks.
    pub(super) fn start_client(&self) -> Result<Process> {
        let settings = format!(
            r#"datacenter = "real"
            data_dir = "client"
            bind_addr = "127.0.0.1"
            ports {{ http = 0 }}
            consul {{ address = "unix://{}", auto_advertise = false, client_auto_join = false }}
            client {{ enabled = true, servers = ["{}"], network_interface = "lo" }}
            plugin "raw_exec" {{ config {{ enabled = true }} }}"#,
            self.folder("no-consul").display(),
            self.leader().rpc
        );
        fs::write(self.folder("client.hcl"), settings)?;
        self.spawn("client", "agent -config client.hcl")
    }

    pub(super) fn folder(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn spawn(&self, name: &str, arguments: &str) -> Result<Process> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.dir.path().join(format!("{name}.log")))?;
        let mut command = Command::new(fs::canonicalize(&self.program).with_context(|| {
            format!("{} is not there; build it, or name it with --program", self.program.display())
        })?);
        command
            .args(arguments.split(' '))
            .env_clear()
            .env("DOCKER_HOST", format!("unix://{}", self.folder("no-docker").display()))
            .current_dir(self.dir.path())
            .stdout(log.try_clone()?)
            .stderr(log);
        // SAFETY: one system call, which takes no lock and allocates nothing.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Ok(Process(command.spawn()?))
    }

    fn log(&self, name: &str) -> String {
        fs::read_to_string(self.dir.path().join(format!("{name}.log"))).unwrap_or_default()
    }

    /// Kills a server, if it runs, and starts it on its folder.
    pub(super) fn restart(&mut self, server: usize) -> Result<()> {
        self.servers[server].process = None;
        self.servers[server].process = Some(
            self.spawn(&format!("server-{server}"), &format!("agent -config server-{server}.hcl"))?,
        );
        Ok(())
    }

    pub(super) fn leader(&self) -> &Server {
        &self.servers[self.leader]
    }

    /// How many times a server has become the leader.
    pub(super) fn elections(&self) -> usize {
        (0..self.servers.len())
            .map(|server| {
                self.log(&format!("server-{server}")).matches("this server leads").count()
            })
            .sum()
    }

    pub(super) fn nodes_process_id(&self) -> u32 {
        self.nodes.as_ref().map_or(0, |process| process.0.id())
    }

    /// Asks until there is an answer, and fails if a process has ended.
    pub(super) async fn until<T>(
        &self,
        what: &str,
        mut probe: impl AsyncFnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            if let Some(found) = probe().await? {
                return Ok(found);
            }
            let servers = self
                .servers
                .iter()
                .zip(0..)
                .map(|(server, number)| (&server.process, format!("server-{number}")));
            for (process, name) in servers.chain([(&self.nodes, "nodes".to_owned())]) {
                if process.as_ref().is_some_and(|process| {
                    crate::process::field(&format!("/proc/{}/status", process.0.id()), "State")
                        .is_ok_and(|state| state.starts_with('Z'))
                }) {
                    bail!("{name} has ended:\n{}", self.log(&name));
                }
            }
            ensure!(started.elapsed() < PATIENCE, "there is still no sign of {what}");
            tokio::time::sleep(
                (started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)),
            )
            .await;
        }
    }

    /// Fails if a node has ever been given up.
    pub(super) async fn check_nodes(&self) -> Result<Vec<std::sync::Arc<drover_model::Node>>> {
        let nodes = self.leader().peer().call(ListNodes::new(Listing::default())).await?;
        let missed =
            nodes.iter().filter(|node| !node.is_schedulable() || node.events.len() > 1).count();
        ensure!(missed == 0, "{missed} nodes were marked down");
        Ok(nodes)
    }
}
