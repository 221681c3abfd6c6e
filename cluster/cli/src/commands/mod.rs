//! The commands, a file to a family. Each returns its exit code.

mod acl;
mod agent;
mod alloc;
mod alloc_files;
mod demo_server;
mod deployment;
mod eval;
mod exec;
mod fmt;
mod job;
mod join_secret;
mod keyring;
mod monitor;
mod namespace;
mod node;
mod node_meta;
mod node_pool;
mod operator;
mod quota;
mod raw_request;
mod server;
mod service;
mod setup;
mod simulate;
mod snapshot;
mod status;
mod tls;
mod ui;
mod up;
mod var;

use std::sync::atomic::Ordering;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use drover_agent::AgentBuilder;

use crate::show::{self, say};
use crate::target::Target;

/// Drover runs Nomad's job files. To try it: cluster up
///
/// Flags take one dash or two.
#[derive(Parser)]
#[command(name = "cluster", version)]
pub(crate) struct Program {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Start a cluster on this machine, run jobs on it and follow their logs
    Up(up::Up),
    /// Found a secure cluster on this machine, and print the lines with which others join it
    Init(Box<setup::Init>),
    /// Add this machine to a cluster
    Join(Box<setup::Join>),
    /// Run a server, a client or both
    Agent(Box<agent::Run>),
    /// Run, inspect and change jobs
    #[command(subcommand)]
    Job(job::Job),
    /// Inspect and control allocations
    #[command(subcommand)]
    Alloc(alloc::Alloc),
    /// Inspect and drain nodes
    #[command(subcommand)]
    Node(node::Node),
    /// Inspect evaluations
    #[command(subcommand)]
    Eval(eval::Eval),
    /// Inspect and steer deployments
    #[command(subcommand)]
    Deployment(deployment::Deployment),
    /// Manage namespaces
    #[command(subcommand)]
    Namespace(namespace::Namespace),
    /// Limit what namespaces may use
    #[command(subcommand)]
    Quota(quota::Quota),
    /// Inspect native services
    #[command(subcommand)]
    Service(service::Service),
    /// Read and write variables
    #[command(subcommand)]
    Var(var::Var),
    /// Manage policies, roles and tokens
    #[command(subcommand)]
    Acl(acl::Acl),
    /// Inspect and join servers
    #[command(subcommand)]
    Server(server::Server),
    /// Manage Raft, snapshots, keys and the scheduler's settings
    #[command(subcommand)]
    Operator(operator::Operator),
    /// Collect what has ended, and repair summaries
    #[command(subcommand)]
    System(operator::System),
    /// Make certificates
    #[command(subcommand)]
    Tls(tls::Tls),
    /// Check an agent's configuration
    #[command(subcommand)]
    Config(agent::Config),
    /// Follow an agent's log
    Monitor(monitor::Monitor),
    /// Open the web page
    Ui(ui::Ui),
    /// Put load on servers
    #[command(subcommand)]
    Simulate(simulate::Simulate),
    /// Tidy job files
    Fmt(fmt::Fmt),
    /// Print the version
    Version,
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    #[command(flatten)]
    Short(job::Short),
    /// List the jobs, or show the job, allocation, node, evaluation or deployment with an id
    Status(job::Status),
    /// Print a task's output
    Logs(alloc_files::Logs),
    /// Run a command in a task
    Exec(exec::Exec),
    /// Run one of a job's actions
    Action(exec::Action),
    /// Serve a greeting, for the example job
    #[command(hide = true)]
    DemoServer(demo_server::DemoServer),
}

impl Program {
    pub(crate) fn is_agent(&self) -> bool {
        matches!(self.command, Command::Up(_) | Command::Agent(_))
    }

    /// For a plan, 1 already means that something would change.
    pub(crate) fn error_code(&self) -> u8 {
        match self.command {
            Command::Short(job::Short::Plan(_))
            | Command::Job(job::Job::Short(job::Short::Plan(_))) => 255,
            _ => 1,
        }
    }

    pub(crate) async fn run(self, parts: AgentBuilder) -> Result<u8> {
        let api = &self.target.client()?;
        let flags = &self.target;
        show::NO_COLOR.store(flags.no_color, Ordering::Relaxed);
        match self.command {
            Command::Up(command) => command.run(parts).await,
            Command::Agent(command) => command.run(parts, flags.region.as_deref()).await,
            Command::Init(command) => command.run(flags).await,
            Command::Join(command) => command.run(flags).await,
            Command::Job(command) => command.run(api, flags, parts.parser()).await,
            Command::Short(command) => command.run(api, flags, parts.parser()).await,
            Command::Status(command) => status::run(command, api).await,
            Command::Alloc(command) => command.run(api).await,
            Command::Logs(command) => command.run(api).await,
            Command::Exec(command) => command.run(api).await,
            Command::Action(command) => command.run(api).await,
            Command::Node(command) => command.run(api).await,
            Command::Eval(command) => command.run(api).await,
            Command::Deployment(command) => command.run(api).await,
            Command::Namespace(command) => command.run(api).await,
            Command::Quota(command) => command.run(api).await,
            Command::Service(command) => command.run(api).await,
            Command::Var(command) => command.run(api, flags.namespace.as_deref()).await,
            Command::Acl(command) => command.run(api, flags.namespace.as_deref()).await,
            Command::Server(command) => command.run(api).await,
            Command::Operator(command) => command.run(api).await,
            Command::System(command) => command.run(api).await,
            Command::Tls(command) => command.run(flags.region.as_deref().unwrap_or("global")),
            Command::Config(command) => command.run(),
            Command::Monitor(command) => command.run(api).await,
            Command::Ui(command) => command.run(api).await,
            Command::Simulate(command) => command.run(flags).await,
            Command::Fmt(command) => command.run(),
            Command::DemoServer(command) => command.run().await,
            Command::Completions { shell } => {
                // Under a link named `nomad`, it is that name which is typed.
                let called = std::env::args().next().unwrap_or_default();
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut Self::command(),
                    called.rsplit('/').next().unwrap_or_default(),
                    &mut script,
                );
                show::bytes(&script);
                Ok(0)
            }
            Command::Version => done(format_args!("Drover v{}", env!("CARGO_PKG_VERSION"))),
        }
    }
}

/// Prints `text`, and returns exit code 0.
fn done(text: std::fmt::Arguments<'_>) -> Result<u8> {
    say!("{text}");
    Ok(0)
}
