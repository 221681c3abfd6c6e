//! `job stop`.

use anyhow::{Result, bail};
use clap::Args;

use crate::api::{Client, StopOptions};
use crate::lookup;
use crate::monitor::Monitor;

#[derive(Args)]
pub(in crate::commands) struct Stop {
    /// Forget the job too
    #[arg(long)]
    purge: bool,
    /// Stop a multiregion job in all its regions
    #[arg(long)]
    global: bool,
    /// Do not wait out any shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    /// The evaluation's priority, if not the job's
    #[arg(long)]
    eval_priority: Option<u16>,
    /// Stop a job that is named by the start of its id
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    monitor: Monitor,
    /// The jobs
    #[arg(required = true)]
    jobs: Vec<String>,
}

/// A disruptive command needs the job's whole id, unless `yes` accepts a prefix.
pub(super) fn confirm(given: &str, id: &str, yes: bool) -> Result<()> {
    if id != given && !yes {
        bail!("{given:?} is only the start of the job {id:?}; give its whole id, or -yes");
    }
    Ok(())
}

impl Stop {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let mut jobs = Vec::new();
        for prefix in &self.jobs {
            let (api, id) = lookup::job(api, prefix).await?;
            confirm(prefix, &id, self.yes)?;
            jobs.push((api, id));
        }
        let Self { purge, global, no_shutdown_delay, eval_priority, .. } = self;
        let mut options = StopOptions::default();
        options.purge = purge;
        options.global = global;
        options.no_shutdown_delay = no_shutdown_delay;
        options.eval_priority = eval_priority;
        let mut code = 0;
        for (api, id) in jobs {
            code = code.max(self.monitor.follow(&api, &api.stop_job(&id, &options).await?).await?);
        }
        Ok(code)
    }
}
