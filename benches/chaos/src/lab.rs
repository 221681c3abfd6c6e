//! The machines: a network namespace and a small disk for each agent, on one bridge with Consul.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::http;

/// The first three are servers.
pub(crate) const AGENTS: [&str; 6] =
    ["server-0", "server-1", "server-2", "client-3", "client-4", "client-5"];
pub(crate) const SERVERS: std::ops::Range<usize> = 0..3;
/// Mutual TLS between the agents, HTTPS and access control.
const ACCESS: &str =
    "join_secret = \"only-for-the-run-under-faults\"\nacl { enabled = true }\ntls { http = true }";
/// The management token.
pub(crate) const TOKEN: &str = "c4a05c4a-05c4-4a05-8c4a-05c4a05c4a05";
const BRIDGE: Ipv4Addr = Ipv4Addr::new(10, 99, 0, 1);
pub(crate) const CONSUL: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(BRIDGE), 8500);

pub(crate) fn ip(agent: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 99, 0, 10 + agent as u8)
}

pub(crate) fn api(agent: usize) -> SocketAddr {
    (ip(agent), 4646).into()
}

/// Runs words that hold no spaces.
pub(crate) fn command(line: &str) -> Result<()> {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap_or_default())
        .args(words)
        .output()
        .with_context(|| format!("cannot run {line}"))?;
    ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// `line` in an agent's network. `ip netns exec` would also hide the cgroups from it.
pub(crate) fn within(agent: usize, line: &str) -> String {
    format!("nsenter --net=/run/netns/{} {line}", AGENTS[agent])
}

pub(crate) struct Lab {
    pub(crate) dir: PathBuf,
    program: PathBuf,
    /// The library that sets a process's wall clock off.
    faketime: PathBuf,
    agents: [Option<Child>; 6],
    consul: Option<Child>,
    /// How many mounts there were before any agent ran.
    pub(crate) mounts: usize,
}

pub(crate) fn mounts() -> Result<Vec<String>> {
    Ok(fs::read_to_string("/proc/self/mounts")?.lines().map(str::to_owned).collect())
}

fn find_faketime() -> Result<PathBuf> {
    let folders = fs::read_dir("/usr/lib")?.flatten().map(|entry| entry.path());
    let mut files = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1"));
    files.find(|file| file.exists()).context("libfaketime is not installed")
}

impl Lab {
    pub(crate) fn start(
        program: &Path,
        dir: &Path,
        seed: u64,
        backend: Option<&str>,
    ) -> Result<Self> {
        let is_alone = std::os::unix::process::parent_id() == 1
            && fs::read_to_string("/proc/net/route")?.lines().count() <= 1;
        ensure!(is_alone, "start this with scripts/chaos, which gives it namespaces of its own");
        let mut lab = Self {
            dir: dir.to_owned(),
            program: program.canonicalize()?,
            faketime: find_faketime()?,
            agents: Default::default(),
            consul: None,
            mounts: 0,
        };
        let bridge = [
            "ip link set lo up",
            "mount -t tmpfs run /run",
            // libfaketime leaves files there.
            "mount -t tmpfs shm /dev/shm",
            "ip link add lab type bridge",
            &format!("ip address add {BRIDGE}/24 dev lab"),
            "ip link set lab up",
        ];
        bridge.into_iter().try_for_each(command)?;
        (0..AGENTS.len()).try_for_each(|agent| lab.build(agent, backend))?;
        lab.mounts = mounts()?.len();
        lab.start_consul()?;
        lab.start_in_any_order(0..AGENTS.len(), &mut StdRng::seed_from_u64(seed))?;
        http::eventually(|| http::trust(&lab.disk(0).join("ca.pem")))?;
        lab.bootstrap()?;
        lab.await_nodes()?;
        Ok(lab)
    }

    /// Starts these agents, shuffled and up to a second apart.
    pub(crate) fn start_in_any_order(
        &mut self,
        agents: impl Iterator<Item = usize>,
        rng: &mut StdRng,
    ) -> Result<()> {
        let mut agents: Vec<usize> = agents.collect();
        agents.shuffle(rng);
        agents.into_iter().try_for_each(|agent| {
            std::thread::sleep(Duration::from_millis(rng.random_range(0..1000)));
            self.revive(agent)
        })
    }

    /// Makes the management token on new servers, which only their own machine may ask for.
    pub(crate) fn bootstrap(&self) -> Result<()> {
        let file = self.dir.join("token");
        let authority = self.disk(0).join("ca.pem");
        fs::write(&file, TOKEN)?;
        let line = format!(
            "env NOMAD_ADDR=https://{} NOMAD_CACERT={} {} acl bootstrap {}",
            api(0),
            authority.display(),
            self.program.display(),
            file.display()
        );
        http::eventually(|| {
            // An attempt without an answer may have worked.
            command(&within(0, &line)).or_else(|error| {
                http::ask(api(0), "GET", "acl/token/self", &Value::Null).map(drop).context(error)
            })
        })
    }

    /// Sets an agent's wall clock so many seconds off, within a second. Its monotonic clock stays true.
    pub(crate) fn set_clock(&self, agent: usize, offset: i32) -> Result<()> {
        let next = self.dir.join("next.clock");
        fs::write(&next, format!("{offset:+}\n"))?;
        Ok(fs::rename(next, self.clock_file(agent))?)
    }

    fn clock_file(&self, agent: usize) -> PathBuf {
        self.dir.join(format!("{}.clock", AGENTS[agent]))
    }

    /// Kills an agent, and deletes all that it has stored.
    pub(crate) fn wipe(&mut self, agent: usize) -> Result<()> {
        self.kill(agent);
        command(&format!("find {} -mindepth 1 -delete", self.disk(agent).display()))
    }

    fn build(&self, agent: usize, backend: Option<&str>) -> Result<()> {
        let name = AGENTS[agent];
        let disk = self.disk(agent);
        fs::create_dir(&disk)?;
        self.set_clock(agent, 0)?;
        let steps = [
            format!("mount -t tmpfs -o size=384m {name} {}", disk.display()),
            format!("ip netns add {name}"),
            format!("ip link add {name} type veth peer name eth0 netns {name}"),
            format!("ip link set {name} master lab up"),
            within(agent, &format!("ip address add {}/24 dev eth0", ip(agent))),
            within(agent, "ip link set eth0 up"),
            within(agent, "ip link set lo up"),
        ];
        steps.iter().try_for_each(|step| command(step))?;
        let servers: Vec<String> = SERVERS.map(|server| ip(server).to_string()).collect();
        let backend = backend.map(|name| format!("backend = {name:?}")).unwrap_or_default();
        // The times are short, so that a fault of some seconds makes a node count as lost.
        let role = match SERVERS.contains(&agent) {
            true => format!(
                r#"server {{ enabled = true, bootstrap_expect = 3, retry_join = {servers:?}, min_heartbeat_ttl = "2s", heartbeat_grace = "2s", failover_heartbeat_ttl = "10s" }}
                server {{ raft_logstore {{ {backend} }} }}"#
            ),
            false => format!(
                r#"client {{ enabled = true, servers = {servers:?}, network_interface = "eth0", cpu_total_compute = 8000, memory_total_mb = 8000 }}
                consul {{ address = "{CONSUL}", auto_advertise = false, client_auto_join = false }}
                plugin "raw_exec" {{ config {{ enabled = true }} }}"#
            ),
        };
        Ok(fs::write(
            self.dir.join(format!("{name}.hcl")),
            format!(
                "name = {name:?}\ndata_dir = {name:?}\nbind_addr = \"{}\"\n{ACCESS}\n{role}",
                ip(agent)
            ),
        )?)
    }

    pub(crate) fn disk(&self, agent: usize) -> PathBuf {
        self.dir.join(AGENTS[agent])
    }

    fn spawn(&self, name: &str, line: &str) -> Result<Child> {
        let log = File::options().create(true).append(true).open(self.log_file(name))?;
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap_or_default());
        command
            .args(words)
            .env("DOCKER_HOST", "unix:///run/no-docker")
            .current_dir(&self.dir)
            .stdout(log.try_clone()?)
            .stderr(log);
        command.spawn().with_context(|| format!("cannot run {line}"))
    }

    pub(crate) fn log_file(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}.log"))
    }

    /// Starts an agent unless it runs. A server whose disk has been full has ended by itself.
    pub(crate) fn revive(&mut self, agent: usize) -> Result<()> {
        if self.process_id(agent).is_none() {
            let clock = format!(
                "env LD_PRELOAD={} FAKETIME_TIMESTAMP_FILE={} FAKETIME_CACHE_DURATION=1 FAKETIME_DONT_FAKE_MONOTONIC=1",
                self.faketime.display(),
                self.clock_file(agent).display()
            );
            let line = within(
                agent,
                &format!("{clock} {} agent -config {}.hcl", self.program.display(), AGENTS[agent]),
            );
            self.agents[agent] = Some(self.spawn(AGENTS[agent], &line)?);
        }
        Ok(())
    }

    pub(crate) fn process_id(&mut self, agent: usize) -> Option<u32> {
        self.agents[agent]
            .as_mut()
            .and_then(|child| matches!(child.try_wait(), Ok(None)).then(|| child.id()))
    }

    pub(crate) fn kill(&mut self, agent: usize) {
        end(self.agents[agent].take());
    }

    /// It keeps nothing, so the clients must register everything again.
    pub(crate) fn start_consul(&mut self) -> Result<()> {
        let line = format!(
            "consul agent -dev -log-level warn -bind {BRIDGE} -client {BRIDGE} -hcl disable_update_check=true"
        );
        self.consul = Some(self.spawn("consul", &line)?);
        Ok(())
    }

    pub(crate) fn kill_consul(&mut self) {
        end(self.consul.take());
    }

    /// The processes that this one has started and that still run.
    pub(crate) fn process_ids(&mut self) -> Vec<u32> {
        (0..AGENTS.len())
            .filter_map(|agent| self.process_id(agent))
            .collect::<Vec<_>>()
            .into_iter()
            .chain(self.consul.as_ref().map(Child::id))
            .collect()
    }

    pub(crate) fn leader(&self) -> Option<usize> {
        // One that is cut off knows of none.
        SERVERS.into_iter().find_map(|asked| {
            let leader = http::ask(api(asked), "GET", "status/leader?stale", &Value::Null).ok()?;
            SERVERS.into_iter().find(|&server| leader == format!("{}:4647", ip(server)))
        })
    }

    pub(crate) fn await_nodes(&self) -> Result<()> {
        http::eventually(|| {
            let statuses: Vec<Value> =
                http::list(api(0), "nodes")?.iter().map(|node| node["Status"].clone()).collect();
            ensure!(statuses == ["ready"; 3], "the nodes are {statuses:?}");
            Ok(())
        })
    }
}

fn end(child: Option<Child>) {
    if let Some(mut child) = child {
        let _may_have_ended = (child.kill(), child.wait());
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.kill_consul();
        for agent in 0..AGENTS.len() {
            self.kill(agent);
            // The folder can be removed only without it.
            let _may_be_unmounted =
                command(&format!("umount --lazy {}", self.disk(agent).display()));
        }
    }
}
