//! `job` and its short forms.

mod change;
mod init;
mod inspect;
mod logs;
mod restart;
mod status;
mod stop;
mod submit;
mod tag;
mod wait;

use anyhow::Result;
use clap::Subcommand;
use drover_jobspec::Parser;

pub(super) use status::{Status, list};

use crate::api::Client;
use crate::target::Target;

/// Those that also work without the word `job`.
#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Short {
    /// Register a job file, and follow it until it is deployed
    Run(submit::Run),
    /// Show what running a job file would change. Exits 1 if allocations would be made or stopped
    Plan(submit::Plan),
    /// Check a job file, with or without an agent
    Validate(submit::Validate),
    /// Print a job as JSON
    Inspect(inspect::Inspect),
    /// Stop jobs
    Stop(stop::Stop),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Job {
    #[command(flatten)]
    Short(Short),
    /// Write an example job file
    Init(init::Init),
    /// Run one of a job's actions
    Action(super::exec::Action),
    /// List the jobs, or show one
    Status(Status),
    /// Print the output of all a job's tasks, each line with its source
    Logs(logs::Logs),
    /// Restart a job's allocations, a few at a time
    Restart(restart::Restart),
    /// Wait until jobs are complete or healthy. Exits 2 if one fails
    Wait(wait::Wait),
    #[command(flatten)]
    Inspect(inspect::More),
    #[command(flatten)]
    Change(change::More),
    /// Name versions of a job, which keeps them from being dropped
    #[command(subcommand)]
    Tag(tag::Tag),
}

impl Short {
    pub(super) async fn run(self, api: &Client, target: &Target, parser: Parser) -> Result<u8> {
        match self {
            Self::Run(command) => command.run(api, parser).await,
            Self::Plan(command) => command.run(api, target, parser).await,
            Self::Validate(command) => command.run(api, parser).await,
            Self::Inspect(command) => command.run(api).await,
            Self::Stop(command) => command.run(api).await,
        }
    }
}

impl Job {
    pub(super) async fn run(self, api: &Client, target: &Target, parser: Parser) -> Result<u8> {
        match self {
            Self::Short(command) => command.run(api, target, parser).await,
            Self::Init(command) => command.run(),
            Self::Action(command) => command.run(api).await,
            Self::Inspect(command) => command.run(api).await,
            Self::Status(command) => command.run(api).await,
            Self::Logs(command) => command.run(api).await,
            Self::Restart(command) => command.run(api).await,
            Self::Wait(command) => command.run(api).await,
            Self::Change(command) => command.run(api).await,
            Self::Tag(command) => command.run(api).await,
        }
    }
}
