//! `simulate nodes`: nodes that exist only as their calls to the servers.

mod machines;
mod node;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use drover_model::job::Feature;
use drover_model::{Capacity, DriverStatus, HostNetwork, Node, NodeId, Secret, Timestamp};
use drover_rpc::{Credential, Peer, ServerList};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::job_file::pair;
use crate::show::say;
use crate::target::Target;
use machines::Machine;
use node::Simulated;

/// Enough to share the servers' syncs, and too few to fill their queue.
const REGISTERING_AT_ONCE: usize = 256;

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Simulate {
    /// Be many nodes that start nothing, and say that all they are given runs and is healthy
    Nodes(Nodes),
}

#[derive(Args)]
pub(super) struct Nodes {
    /// The servers' RPC addresses
    #[arg(long, value_delimiter = ',', default_value = "127.0.0.1:4647")]
    servers: Vec<String>,
    /// A JSON list of the nodes, each with Name, CPU, MemoryMB, and optional CustomResources and Devices, a list of {Vendor, Type, Name, Count}
    #[arg(long, conflicts_with_all = ["count", "cpu", "memory"])]
    file: Option<PathBuf>,
    /// How many nodes
    #[arg(long, default_value_t = 100)]
    count: u32,
    /// Each one's processor time, in MHz
    #[arg(long, default_value_t = 16_000)]
    cpu: u64,
    /// Each one's memory, in MiB
    #[arg(long, default_value_t = 32_768)]
    memory: u64,
    /// Each one's disk, in MiB
    #[arg(long, default_value_t = 102_400)]
    disk: u64,
    /// The datacenters that they are in, by turns
    #[arg(long, value_delimiter = ',', default_value = "dc1")]
    datacenters: Vec<String>,
    /// A key of their meta that takes N values by turns: rack=20 gives r0 to r19
    #[arg(long, value_name = "KEY=N", value_parser = pair)]
    meta_cycle: Vec<(String, String)>,
    /// Only register them: send no heartbeats and no reports
    #[arg(long)]
    passive: bool,
    /// How many connections they share
    #[arg(long, default_value = "32")]
    connections: std::num::NonZeroUsize,
    /// Makes their ids and secrets, so that another run is the same nodes again
    #[arg(long)]
    seed: Option<u64>,
}

impl Simulate {
    pub(super) async fn run(self, target: &Target) -> Result<u8> {
        let Self::Nodes(nodes) = self;
        let machines = nodes.machines()?;
        let count = machines.len();
        let region = target.client()?.chosen_region().unwrap_or("global").to_owned();
        let dialer = target.dialer(&region)?;
        let connect =
            |_| Peer::new(ServerList::new(dialer.clone(), &region, nodes.servers.clone()));
        let connections: Vec<Peer> = (0..nodes.connections.get()).map(connect).collect();
        let mut rng = StdRng::seed_from_u64(nodes.seed.unwrap_or_else(rand::random));
        let mut all = Vec::new();
        for ((number, machine), servers) in (0..).zip(machines).zip(connections.iter().cycle()) {
            let node = nodes.describe(number, machine, NodeId::random(&mut rng))?;
            let servers = servers
                .clone()
                .with_credential(Credential::Node(node.id, Secret::random(&mut rng)));
            all.push(Simulated { node, servers });
        }
        let passive = nodes.passive;
        let start = async |node: Simulated| {
            let ttl = node.register().await.context("cannot register a node")?;
            anyhow::Ok((!passive).then(|| tokio::spawn(node.live(ttl))))
        };
        let living: Vec<_> = stream::iter(all)
            .map(start)
            .buffer_unordered(REGISTERING_AT_ONCE)
            .try_collect()
            .await?;
        say!("{count} simulated nodes are ready. They start nothing. Ctrl-C ends them.");
        try_join_all(living.into_iter().flatten().map(async |life| anyhow::Ok(life.await??)))
            .await?;
        std::future::pending().await
    }
}

impl Nodes {
    fn machines(&self) -> Result<Vec<Machine>> {
        let alike = |number| Machine {
            name: format!("simulated-{number}"),
            cpu_mhz: self.cpu,
            memory_mb: self.memory,
            ..Machine::default()
        };
        match &self.file {
            Some(file) => machines::read(file),
            None => Ok((0..self.count).map(alike).collect()),
        }
    }

    fn describe(&self, number: u32, machine: Machine, id: NodeId) -> Result<Node> {
        let Machine { name, cpu_mhz, memory_mb, devices, custom_resources } = machine;
        let mut node = Node::default();
        let mut driver = DriverStatus::default();
        let mut network = HostNetwork::default();
        node.id = id;
        node.name = name;
        node.devices = devices;
        node.custom_resources = custom_resources;
        node.datacenter.clone_from(&self.datacenters[number as usize % self.datacenters.len()]);
        node.capacity = Capacity::new(cpu_mhz, memory_mb, self.disk);
        node.cores = (cpu_mhz / 2000).clamp(1, 512) as u16;
        driver.detected = true;
        driver.healthy = true;
        driver.description = "Healthy".into();
        driver.update_time = Timestamp::now();
        node.drivers.insert("raw_exec".into(), driver);
        network.device = "eth0".into();
        network.address = std::net::Ipv4Addr::from((10 << 24) + number % (1 << 24)).into();
        node.networks = vec![network];
        let features: Vec<_> = Feature::ALL.iter().map(|feature| feature.name()).collect();
        let attributes = [
            ("kernel.name", "linux"),
            ("cpu.arch", "amd64"),
            ("driver.raw_exec", "1"),
            ("drover.simulated", "true"),
            (Node::FEATURES, &features.join(",")),
        ];
        node.attributes = attributes
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        for (key, values) in &self.meta_cycle {
            let values: std::num::NonZeroU32 = values
                .parse()
                .with_context(|| format!("-meta-cycle {key}={values} needs a count above 0"))?;
            node.meta.insert(
                key.clone(),
                format!("{}{}", key.chars().take(1).collect::<String>(), number % values),
            );
        }
        Ok(node)
    }
}
