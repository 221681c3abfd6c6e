//! `operator` and `system`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::{Args, Subcommand};
use drover_model::SchedulerConfig;
use drover_server::LogBackend;
use serde_json::{Value, json};

use super::done;
use super::raw_request::RawRequest;
use super::snapshot::Snapshot;
use crate::api::{Client, Request, decode};
use crate::records::RaftGroup;
use crate::show::{self, Format, row};
use crate::streams::Answers;

const SCHEDULER: &str = "operator/scheduler/configuration";

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Operator {
    /// Call any route of the API, and print its answer
    Api(RawRequest),
    /// Inspect and repair the region's Raft group
    #[command(subcommand)]
    Raft(Raft),
    /// Back up and restore the region's state
    #[command(subcommand)]
    Snapshot(Snapshot),
    /// Show and change the scheduler's settings
    #[command(subcommand)]
    Scheduler(Scheduler),
    /// Show and rotate the secret with which agents join
    #[command(subcommand)]
    JoinSecret(super::join_secret::JoinSecret),
    /// Make the key for gossip between servers
    #[command(subcommand)]
    Gossip(Gossip),
    /// Manage the keys that encrypt variables and sign identities
    #[command(subcommand)]
    Root(super::keyring::Root),
    /// Print the agent's metrics
    Metrics {
        /// json or prometheus
        #[arg(long)]
        format: Option<String>,
        /// Indent the JSON
        #[arg(long)]
        pretty: bool,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Gossip {
    /// Make the key that gossip is encrypted with
    #[command(subcommand)]
    Keyring(Keyring),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Keyring {
    /// Print a new key for `server.encrypt`
    Generate,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Raft {
    /// List the Raft group's servers
    ListPeers {
        /// Take any server's view, as when there is no leader
        #[arg(long)]
        stale: bool,
    },
    /// Take a dead server out of the Raft group
    RemovePeer(Peer),
    /// Make a server the leader
    TransferLeadership(Peer),
    /// Make a stopped server a cluster of its own, after its quorum is lost for good
    Recover {
        /// That server's data folder
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
    },
    /// Move a stopped server's Raft log to another backend
    MigrateBackend {
        /// The backend to move to: wal or sled
        #[arg(long, default_value_t)]
        backend: LogBackend,
        /// Ask for no confirmation, which is also the default
        #[arg(long)]
        force: bool,
        /// That server's data folder
        data_dir: PathBuf,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct Peer {
    /// The server's RPC address
    #[arg(long)]
    peer_address: Option<String>,
    /// The server's id
    #[arg(long)]
    peer_id: Option<String>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Scheduler {
    /// Show the scheduler's settings
    GetConfig(Format),
    /// Change the scheduler's settings that are named
    SetConfig(Settings),
}

#[derive(Args)]
pub(super) struct Settings {
    /// binpack or spread
    #[arg(long)]
    scheduler_algorithm: Option<String>,
    /// Whether tasks get their memory_max
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    memory_oversubscription: Option<bool>,
    /// Whether only management tokens may submit jobs
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    reject_job_registration: Option<bool>,
    /// Whether evaluations are left waiting
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    pause_eval_broker: Option<bool>,
    /// Whether batch jobs evict less urgent ones
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    preempt_batch_scheduler: Option<bool>,
    /// Whether service jobs evict less urgent ones
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    preempt_service_scheduler: Option<bool>,
    /// Whether sysbatch jobs evict less urgent ones
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    preempt_sysbatch_scheduler: Option<bool>,
    /// Whether system jobs evict less urgent ones
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    preempt_system_scheduler: Option<bool>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum System {
    /// Remove all that has ended, however recently
    Gc,
    /// Repair what is derived from the state
    #[command(subcommand)]
    Reconcile(Reconcile),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Reconcile {
    /// Count every job's allocations anew
    Summaries,
}

impl System {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        api.put(
            if matches!(self, Self::Gc) { "system/gc" } else { "system/reconcile/summaries" },
            Value::Null,
        )
        .send()
        .await?;
        Ok(0)
    }
}

impl Operator {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::JoinSecret(command) => command.run(api).await,
            Self::Root(command) => command.run(api).await,
            Self::Metrics { format, pretty } => api
                .get("metrics")
                .maybe("format", format)
                .with("pretty", pretty)
                .print()
                .await
                .map(|()| 0),
            Self::Api(command) => command.run(api).await,
            Self::Raft(command) => command.run(api).await,
            Self::Snapshot(command) => command.run(api).await,
            Self::Gossip(_) => {
                done(format_args!("{}", BASE64_STANDARD.encode(rand::random::<[u8; 32]>())))
            }
            Self::Scheduler(Scheduler::SetConfig(settings)) => settings.apply(api).await,
            Self::Scheduler(Scheduler::GetConfig(format)) => {
                format
                    .print(api.get(SCHEDULER), async |mut answer: Value| {
                        let config: SchedulerConfig = decode(answer["SchedulerConfig"].take())?;
                        show::fields(&[
                            ("Scheduler Algorithm", &config.algorithm),
                            ("Memory Oversubscription", &config.memory_oversubscription),
                            ("Reject Job Registration", &config.reject_job_registration),
                            ("Pause Eval Broker", &config.pause_eval_broker),
                            ("Preemption System Scheduler", &config.preemption.system),
                            ("Preemption Service Scheduler", &config.preemption.service),
                            ("Preemption Batch Scheduler", &config.preemption.batch),
                            ("Preemption SysBatch Scheduler", &config.preemption.sysbatch),
                            ("Modify Index", &config.modify_index),
                        ]);
                        Ok(())
                    })
                    .await
            }
        }
    }
}

impl Settings {
    async fn apply(self, api: &Client) -> Result<u8> {
        let mut config = api.get(SCHEDULER).json().await?["SchedulerConfig"].take();
        let given = [
            ("/SchedulerAlgorithm", json!(self.scheduler_algorithm)),
            ("/MemoryOversubscriptionEnabled", json!(self.memory_oversubscription)),
            ("/RejectJobRegistration", json!(self.reject_job_registration)),
            ("/PauseEvalBroker", json!(self.pause_eval_broker)),
            ("/PreemptionConfig/BatchSchedulerEnabled", json!(self.preempt_batch_scheduler)),
            ("/PreemptionConfig/ServiceSchedulerEnabled", json!(self.preempt_service_scheduler)),
            ("/PreemptionConfig/SysBatchSchedulerEnabled", json!(self.preempt_sysbatch_scheduler)),
            ("/PreemptionConfig/SystemSchedulerEnabled", json!(self.preempt_system_scheduler)),
        ];
        for (pointer, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            if let Some(setting) = config.pointer_mut(pointer) {
                *setting = value;
            }
        }
        let seen = config["ModifyIndex"].to_string();
        ensure!(
            api.put(SCHEDULER, config).with("cas", seen).json().await?["Updated"] == true,
            "somebody else has just changed the settings; try again"
        );
        done(format_args!("Scheduler configuration updated!"))
    }
}

impl Peer {
    async fn send(self, request: Request<'_>) -> Result<()> {
        request.maybe("address", self.peer_address).maybe("id", self.peer_id).send().await?;
        Ok(())
    }
}

impl Raft {
    async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::ListPeers { stale } => {
                let group: RaftGroup =
                    api.get("operator/raft/configuration").with("stale", stale).read().await?;
                let rows = group.servers.iter().map(|it| {
                    row![
                        it.node,
                        it.id,
                        it.address,
                        if it.leader { "leader" } else { "follower" },
                        it.voter,
                        it.raft_protocol
                    ]
                });
                show::table("Node|ID|Address|State|Voter|RaftProtocol", rows);
                Ok(0)
            }
            Self::RemovePeer(peer) => peer
                .send(api.delete("operator/raft/peer"))
                .await
                .and_then(|()| done(format_args!("Removed the peer"))),
            Self::TransferLeadership(peer) => peer
                .send(api.put("operator/raft/transfer-leadership", Value::Null))
                .await
                .and_then(|()| done(format_args!("Transferred leadership"))),
            Self::MigrateBackend { backend, force: _, data_dir } => {
                match drover_server::migrate_backend(&data_dir.join("server"), backend)? {
                    before if before == backend => done(format_args!(
                        "The log is already in \"{backend}\". To move it, name another -backend."
                    )),
                    before => done(format_args!(
                        "Moved the log from \"{before}\" to \"{backend}\", and verified it.\nIf the server sets `raft_logstore.backend`, change that to \"{backend}\" before you start it."
                    )),
                }
            }
            Self::Recover { data_dir } => {
                let index = drover_server::recover_alone(&data_dir.join("server"))?;
                done(format_args!(
                    "This server is now a cluster of its own, with all writes up to index {index}.\nStart it, and have the others join it with empty data folders."
                ))
            }
        }
    }
}
