//! `node`.

use anyhow::{Result, anyhow};
use clap::{ArgGroup, Args, Subcommand};
use drover_model::{ClientStatus, DesiredStatus, Period};
use serde_json::{Value, json};

use super::done;
use super::node_meta::Meta;
use super::node_pool::Pool;
use crate::api::{self, Allocation, Client, decode};
use crate::job_file::pair;
use crate::lookup;
use crate::records::Listed;
use crate::show::{self, Format, Page, records, row, say};
use crate::streams::Answers;

pub(super) const TITLES: &str = "ID|Node Pool|DC|Name|Class|Drain|Eligibility|Status";

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Node {
    /// List the nodes, or show one
    Status(Status),
    /// Let a node take new allocations, or stop it from doing so
    Eligibility {
        #[command(flatten)]
        switch: Switch,
        #[command(flatten)]
        which: Which,
    },
    /// Move a node's allocations elsewhere
    Drain(Drain),
    /// Forget a node, and revoke the certificate that the cluster has issued to it
    Purge(Which),
    /// Let this machine's node join the next cluster that it reaches, which stops its tasks and deletes their data
    Move {
        /// The agent's data folder, or the client's `state_dir` if that is set
        #[arg(long, value_name = "DIR")]
        data_dir: std::path::PathBuf,
    },
    /// Read and change a node's metadata
    #[command(subcommand)]
    Meta(Meta),
    /// Manage node pools
    #[command(subcommand)]
    Pool(Pool),
}

#[derive(Args, Default)]
pub(super) struct Status {
    /// List only their whole ids
    #[arg(long, conflicts_with_all = ["json", "template", "verbose", "own", "node"])]
    quiet: bool,
    /// Leave out the node's events and resources
    #[arg(long)]
    short: bool,
    #[command(flatten)]
    page: Page,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    which: Which,
}

#[derive(Args, Default)]
pub(super) struct Which {
    /// The node of the agent that is talked to
    #[arg(long = "self", conflicts_with = "node")]
    own: bool,
    /// The node's id, or the start of it
    node: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct Switch {
    /// Make the node eligible
    #[arg(long)]
    enable: bool,
    /// Make the node ineligible
    #[arg(long)]
    disable: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("limit").args(["deadline", "force", "no_deadline"]))]
#[command(group = ArgGroup::new("action").args(["enable", "disable", "monitor"]).required(true))]
pub(super) struct Drain {
    /// Start the drain
    #[arg(long)]
    enable: bool,
    /// Call it off
    #[arg(long)]
    disable: bool,
    /// Only wait for the end of one that is under way
    #[arg(long, conflicts_with_all = ["limit", "detach"])]
    monitor: bool,
    /// When to stop whatever is left [default: 1h]
    #[arg(long)]
    deadline: Option<Period>,
    /// Stop everything at once
    #[arg(long)]
    force: bool,
    /// Wait for as long as it takes
    #[arg(long)]
    no_deadline: bool,
    /// Leave system jobs running
    #[arg(long)]
    ignore_system: bool,
    /// With -disable, keep the node closed to new allocations
    #[arg(long)]
    keep_ineligible: bool,
    /// A note to keep with the drain; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    meta: Vec<(String, String)>,
    /// A note under the key `message`, or with -disable `cancel_message`
    #[arg(short = 'm')]
    message: Option<String>,
    /// Return at once, and do not wait for the drain to end
    #[arg(long)]
    detach: bool,
    /// Has no effect, since no command asks questions
    #[arg(long = "yes")]
    _yes: bool,
    #[command(flatten)]
    which: Which,
}

impl Which {
    async fn id(&self, api: &Client) -> Result<String> {
        match &self.node {
            Some(prefix) => Ok(lookup::find(api, "node", "nodes", prefix).await?.id),
            None if !self.own => Err(anyhow!("name a node, or give -self")),
            None => api.get("agent/self").json().await?["stats"]["client"]["node_id"]
                .as_str()
                .map(str::to_owned)
                .ok_or_else(|| anyhow!("that agent is not a client")),
        }
    }
}

pub(super) fn node_row(node: &api::Node, format: &Format) -> Vec<String> {
    row![
        format.id(&node.id),
        node.pool,
        node.datacenter,
        node.name,
        node.class,
        node.drain,
        node.eligibility,
        node.status
    ]
}

impl Node {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::Status(command) => command.run(api).await,
            Self::Eligibility { switch, which } => {
                let id = which.id(api).await?;
                let eligibility = if switch.enable { "eligible" } else { "ineligible" };
                api.put(&format!("node/{id}/eligibility"), json!({ "Eligibility": eligibility }))
                    .send()
                    .await?;
                done(format_args!(
                    "Node {id:?} scheduling eligibility set: {eligibility} for scheduling"
                ))
            }
            Self::Drain(drain) => drain.run(api).await,
            Self::Purge(which) => {
                let id = which.id(api).await?;
                api.put(&format!("node/{id}/purge"), json!({})).send().await?;
                done(format_args!("Node {id:?} has been purged"))
            }
            Self::Move { data_dir } => {
                let usual = data_dir.join("client");
                drover_agent::request_move(if usual.is_dir() { &usual } else { &data_dir })?;
                done(format_args!(
                    "The node joins the next servers that it reaches, and stops what they do not know."
                ))
            }
            Self::Meta(command) => command.run(api).await,
            Self::Pool(command) => command.run(api).await,
        }
    }
}

impl Status {
    pub(super) fn of(node: String, short: bool, format: Format) -> Self {
        Self { short, format, which: Which { own: false, node: Some(node) }, ..Self::default() }
    }

    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let Self { quiet, short, page, format, which } = self;
        if which.own || which.node.is_some() {
            let request = api.get(&format!("node/{}", which.id(api).await?));
            return format
                .print(request, async |node| status(api, &node, short, &format).await)
                .await;
        }
        let nodes = page.of(api.get("nodes"));
        if quiet {
            decode::<Vec<Listed>>(nodes.page().await?)?.iter().for_each(|node| say!("{}", node.id));
            return Ok(0);
        }
        format.list(nodes, "nodes", TITLES, |node| node_row(node, &format)).await
    }
}

impl Drain {
    async fn run(self, api: &Client) -> Result<u8> {
        let id = self.which.id(api).await?;
        if !self.monitor {
            api.put(&format!("node/{id}/drain"), self.body()).send().await?;
            say!("Node {id:?} drain strategy {}", if self.enable { "set" } else { "unset" });
        }
        if self.detach || self.disable {
            return Ok(0);
        }
        let mut index = 0;
        while api.get(&format!("node/{id}")).watch::<api::Node>(&mut index).await?.drain {}
        done(format_args!("Drain complete for node {id}"))
    }

    fn body(&self) -> Value {
        let nanos = self.deadline.unwrap_or(Period::from_secs(3600)).as_nanos() as i64;
        let deadline = if self.no_deadline {
            0
        } else if self.force || nanos == 0 {
            -1
        } else {
            nanos
        };
        let spec = self
            .enable
            .then(|| json!({ "Deadline": deadline, "IgnoreSystemJobs": self.ignore_system }));
        let key = if self.enable { "message" } else { "cancel_message" };
        let message = self.message.clone().map(|message| (key.to_owned(), message));
        json!({
            "MarkEligible": spec.is_none() && !self.keep_ineligible, "DrainSpec": spec,
            "Meta": self.meta.iter().cloned().chain(message).collect::<Value>(),
        })
    }
}

async fn status(api: &Client, node: &api::Node, short: bool, format: &Format) -> Result<()> {
    let drivers: Vec<String> = node
        .drivers
        .iter()
        .map(|(name, driver)| {
            if driver.healthy {
                name.clone()
            } else {
                format!("{name} ({})", driver.health_description)
            }
        })
        .collect();
    show::fields(&[
        ("ID", &node.id),
        ("Name", &node.name),
        ("Node Pool", &node.pool),
        ("Class", &node.class),
        ("DC", &node.datacenter),
        ("Drain", &node.drain),
        ("Eligibility", &node.eligibility),
        ("Status", &node.status),
        ("Driver Status", &drivers.join(",")),
    ]);
    let allocs: Vec<Allocation> = api.get(&format!("node/{}/allocations", node.id)).read().await?;
    if !short {
        events(node);
        resources(node, &allocs, format);
    }
    say!("\nAllocations");
    records::allocs(allocs, format);
    for (title, labels) in [("Attributes", &node.attributes), ("Meta", &node.meta)]
        .into_iter()
        .filter(|_| format.verbose)
    {
        say!("\n{title}");
        show::labels(labels);
    }
    Ok(())
}

fn events(node: &api::Node) {
    say!("\nNode Events");
    show::table(
        "Time|Subsystem|Message",
        node.events
            .iter()
            .rev()
            .map(|event| row![show::date(Some(&event.timestamp)), event.subsystem, event.message]),
    );
}

fn resources(node: &api::Node, allocs: &[Allocation], format: &Format) {
    let is_live = |alloc: &&Allocation| {
        alloc.desired_status == DesiredStatus::Run
            && matches!(
                alloc.client_status.known(),
                Some(ClientStatus::Pending | ClientStatus::Running)
            )
    };
    let holders: Vec<_> = allocs.iter().filter(is_live).collect();
    let live = || holders.iter().map(|alloc| &alloc.allocated_resources);
    let tasks = || live().flat_map(|resources| resources.tasks.values());
    let all = &node.node_resources;
    let reserved = &node.reserved_resources;
    say!("\nAllocated Resources");
    show::table(
        "CPU|Memory|Disk",
        [row![
            format!(
                "{}/{} MHz",
                tasks().map(|task| task.cpu.cpu_shares).sum::<u64>(),
                all.cpu.cpu_shares.saturating_sub(reserved.cpu.cpu_shares)
            ),
            format!(
                "{}/{} MiB",
                tasks().map(|task| task.memory.memory_mb).sum::<u64>(),
                all.memory.memory_mb.saturating_sub(reserved.memory.memory_mb)
            ),
            format!(
                "{}/{} MiB",
                live().map(|resources| resources.shared.disk_mb).sum::<u64>(),
                all.disk.disk_mb.saturating_sub(reserved.disk.disk_mb)
            ),
        ]],
    );
    show::resources::of_node(all, &holders, format);
}
