//! `alloc`.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use clap::Subcommand;
use drover_model::ClientStatus;
use serde_json::{Value, json};

use super::alloc_files::{Fs, Logs};
use crate::api::{self, Client};
use crate::lookup;
use crate::monitor::Monitor;
use crate::records::Check;
use crate::show::{self, Format, row, say};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Alloc {
    /// Show an allocation, with its tasks' events
    Status {
        /// Show only each task's state and last event
        #[arg(long)]
        short: bool,
        #[command(flatten)]
        format: Format,
        /// Its id, or the start of it; without one, -json lists all
        alloc: Option<String>,
    },
    /// Print a task's output
    Logs(Logs),
    /// Run a command in a task
    Exec(super::exec::Exec),
    /// List a folder of an allocation, or print a file
    Fs(Fs),
    /// Show the results of an allocation's native checks
    Checks {
        #[command(flatten)]
        format: Format,
        /// Its id, or the start of it
        alloc: String,
    },
    /// Send a signal to one of an allocation's tasks, or to all
    Signal {
        /// The signal
        #[arg(short = 's', default_value = "SIGKILL")]
        signal: String,
        #[command(flatten)]
        tasks: Tasks,
    },
    /// Restart one of an allocation's tasks in place, or all that run
    Restart {
        /// Run the whole lifecycle again, with the tasks that have ended
        #[arg(long, conflicts_with_all = ["task", "named_task"])]
        all_tasks: bool,
        #[command(flatten)]
        tasks: Tasks,
    },
    /// Stop an allocation, and have it replaced
    Stop {
        /// Do not wait out any shutdown_delay
        #[arg(long)]
        no_shutdown_delay: bool,
        #[command(flatten)]
        monitor: Monitor,
        /// Its id, or the start of it
        alloc: String,
    },
}

#[derive(clap::Args)]
pub(super) struct Tasks {
    /// The task, in place of the argument
    #[arg(long = "task", value_name = "TASK", conflicts_with = "task")]
    named_task: Option<String>,
    /// The allocation's id, or the start of it
    pub(super) alloc: String,
    /// The task
    task: Option<String>,
}

impl Tasks {
    pub(super) fn task(&self) -> Option<&str> {
        self.task.as_deref().or(self.named_task.as_deref())
    }
}

pub(super) async fn find(api: &Client, prefix: &str) -> Result<String> {
    Ok(lookup::find(api, "allocation", "allocations", prefix).await?.id)
}

impl Alloc {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let on_node = async |prefix: &str, action: &str, body: Value| {
            api.put(&format!("client/allocation/{}/{action}", find(api, prefix).await?), body)
                .send()
                .await?;
            Ok(0)
        };
        match self {
            Self::Status { format, alloc: None, .. } if format.is_raw() => {
                format.print_raw(&api.get("allocations").json().await?).map(|()| 0)
            }
            Self::Status { alloc: None, .. } => {
                Err(anyhow!("name an allocation; `job status JOB` lists them"))
            }
            Self::Status { short, format, alloc: Some(prefix) } => {
                format
                    .print(
                        api.get(&format!("allocation/{}", find(api, &prefix).await?)),
                        async |alloc| {
                            fields(&alloc, &format);
                            if short {
                                last_events(&alloc)
                            } else {
                                tasks(api, &alloc).await
                            }
                            Ok(())
                        },
                    )
                    .await
            }
            Self::Logs(command) => command.run(api).await,
            Self::Fs(command) => command.run(api).await,
            Self::Exec(command) => command.run(api).await,
            Self::Checks { format, alloc } => {
                let request =
                    api.get(&format!("client/allocation/{}/checks", find(api, &alloc).await?));
                format
                    .print(request, async |checks: BTreeMap<String, Check>| {
                        show::table(
                            "Service|Check|Status|Output",
                            checks.values().map(|it| {
                                row![
                                    it.service,
                                    it.check,
                                    it.status,
                                    it.output.lines().next().unwrap_or_default()
                                ]
                            }),
                        );
                        Ok(())
                    })
                    .await
            }
            Self::Signal { signal, tasks } => {
                on_node(&tasks.alloc, "signal", json!({ "Signal": signal, "Task": tasks.task() }))
                    .await
            }
            Self::Restart { all_tasks, tasks } => {
                on_node(
                    &tasks.alloc,
                    "restart",
                    json!({ "AllTasks": all_tasks, "TaskName": tasks.task() }),
                )
                .await
            }
            Self::Stop { no_shutdown_delay, monitor, alloc } => {
                let request =
                    api.put(&format!("allocation/{}/stop", find(api, &alloc).await?), Value::Null);
                monitor
                    .follow(
                        api,
                        &request.with("no_shutdown_delay", no_shutdown_delay).read().await?,
                    )
                    .await
            }
        }
    }
}

fn fields(alloc: &api::Allocation, format: &Format) {
    let health = alloc
        .deployment_status
        .healthy
        .map_or("unset", |is_healthy| if is_healthy { "healthy" } else { "unhealthy" });
    show::fields(&[
        ("ID", &alloc.id),
        ("Eval ID", &format.id(&alloc.eval_id)),
        ("Name", &alloc.name),
        ("Node ID", &format.id(&alloc.node_id)),
        ("Node Name", &alloc.node_name),
        ("Job ID", &alloc.job_id),
        ("Job Version", &alloc.job_version),
        ("Client Status", &alloc.client_status),
        ("Client Description", &alloc.client_description),
        ("Desired Status", &alloc.desired_status),
        ("Desired Description", &alloc.desired_description),
        ("Created", &show::ago(alloc.create_time)),
        ("Modified", &show::ago(alloc.modify_time)),
        ("Deployment ID", &format.id(&alloc.deployment_id)),
        ("Deployment Health", &health),
        ("Canary", &alloc.deployment_status.canary),
        ("Replacement Alloc ID", &format.id(&alloc.next_allocation)),
    ]);
}

fn last_events(alloc: &api::Allocation) {
    say!("\nTasks");
    let rows = alloc.task_states.iter().map(|(name, task)| {
        let last = task.events.last().map(|event| (event.kind.as_str(), show::time(event.time)));
        let (kind, time) = last.unwrap_or_default();
        row![name, task.state, kind, time]
    });
    show::table("Name|State|Last Event|Time", rows);
}

async fn tasks(api: &Client, alloc: &api::Allocation) {
    let resources = &alloc.allocated_resources;
    if !resources.shared.ports.is_empty() {
        say!("\nAllocation Addresses:");
        show::table(
            "Label|Address",
            resources
                .shared
                .ports
                .iter()
                .map(|port| row![port.label, format!("{}:{}", port.host_ip, port.value)]),
        );
    }
    // A node that cannot be reached costs only the figures.
    let usage = match alloc.client_status.known() {
        Some(ClientStatus::Running) => api
            .get(&format!("client/allocation/{}/stats", alloc.id))
            .json()
            .await
            .unwrap_or_default(),
        _ => Value::Null,
    };
    for (name, task) in &alloc.task_states {
        let given = resources.tasks.get(name).cloned().unwrap_or_default();
        let used = &usage["Tasks"][name]["ResourceUsage"];
        let of = |used: &Value, unit: f64| {
            used.as_f64().map(|used| format!("{:.0}/", used / unit)).unwrap_or_default()
        };
        say!("\nTask {name:?} is {:?}\nTask Resources:", task.state.as_str());
        show::table(
            "CPU|Memory|Disk",
            [row![
                format!("{}{} MHz", of(&used["CpuStats"]["TotalTicks"], 1.0), given.cpu.cpu_shares),
                format!(
                    "{}{} MiB",
                    of(&used["MemoryStats"]["RSS"], f64::from(1 << 20)),
                    given.memory.memory_mb
                ),
                format!("{} MiB", resources.shared.disk_mb),
            ]],
        );
        show::resources::of_task(&given);
        let [started, finished, restarted] =
            [&task.started_at, &task.finished_at, &task.last_restart]
                .map(|time| show::date(time.as_deref()));
        say!("\nTask Events:");
        show::fields(&[
            ("Started At", &started),
            ("Finished At", &finished),
            ("Total Restarts", &task.restarts),
            ("Last Restart", &restarted),
        ]);
        say!("\nRecent Events:");
        show::table(
            "Time|Type|Description",
            task.events
                .iter()
                .rev()
                .map(|event| row![show::time(event.time), event.kind, event.message]),
        );
    }
}
