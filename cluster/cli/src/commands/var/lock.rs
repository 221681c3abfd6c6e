//! `var lock`.

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use drover_model::Period;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::{Client, Error};

#[derive(Args)]
pub(crate) struct Lock {
    /// How long the lock outlasts this process
    #[arg(long, default_value = "15s")]
    ttl: Period,
    /// How long nobody can have the lock once it has lapsed
    #[arg(long, default_value = "15s")]
    delay: Period,
    /// Fail if somebody else has it, and do not wait
    #[arg(long)]
    early_return: bool,
    /// Whether to give the command to a shell
    #[arg(long, default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    shell: Option<bool>,
    /// The variable's path
    path: String,
    /// The command, which is stopped if the lock is lost
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Lock {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let path = format!("var/{}", self.path.trim_matches('/'));
        let (held, since) = self.acquire(api, &path).await?;
        let outcome = self.accompany(api, &path, &held, since).await;
        let released = api.put(&path, held).with("lock-release", true).send().await;
        let code = outcome?;
        released
            .map(|_| code)
            .map_err(|error| super::explain(error, None))
            .context("cannot release the lock")
    }

    async fn acquire(&self, api: &Client, path: &str) -> Result<(Value, Instant)> {
        loop {
            let current = match api.get(path).json().await {
                Err(error) if error.status() == Some(404) => Value::Null,
                read => read?,
            };
            let wish = json!({
                "Items": current["Items"], "Lock": { "TTL": self.ttl, "LockDelay": self.delay },
            });
            let index = current["ModifyIndex"].as_u64().unwrap_or(0);
            let asked = Instant::now();
            match api.put(path, wish).with("lock-acquire", true).with("cas", index).json().await {
                Ok(variable) => {
                    return Ok((json!({ "Lock": { "ID": variable["Lock"]["ID"] } }), asked));
                }
                Err(error) if !matches!(error, Error::Conflict { .. }) => return Err(error.into()),
                Err(_) if self.early_return => bail!("somebody else holds the lock"),
                Err(_) => drop(api.get(path).with("index", index).send().await),
            }
        }
    }

    async fn accompany(
        &self,
        api: &Client,
        path: &str,
        held: &Value,
        since: Instant,
    ) -> Result<u8> {
        let words = if self.shell == Some(false) {
            self.command.clone()
        } else {
            vec!["/bin/sh".into(), "-c".into(), self.command.join(" ")]
        };
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        // A group of its own, so that all of it can be stopped.
        let mut child = Command::new(&words[0])
            .args(&words[1..])
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {:?}", words[0]))?;
        let cause = tokio::select! {
            status = child.wait() => return Ok(status?.code().map_or(1, |code| code as u8)),
            lost = self.keep(api, path, held, since) => lost,
            _ = interrupt.recv() => anyhow!("interrupted"),
            _ = terminate.recv() => anyhow!("terminated"),
        };
        self.stop(&mut child).await;
        Err(cause)
    }

    /// Renews the lock until it is lost.
    async fn keep(
        &self,
        api: &Client,
        path: &str,
        held: &Value,
        mut since: Instant,
    ) -> anyhow::Error {
        loop {
            sleep(self.ttl.as_duration() / 4).await;
            let asked = Instant::now();
            match timeout_at(
                since + self.ttl.as_duration(),
                api.put(path, held.clone()).with("lock-renew", true).send(),
            )
            .await
            {
                Ok(Ok(_)) => since = asked,
                Ok(Err(error))
                    if !matches!(error, Error::Conflict { .. })
                        && asked < since + self.ttl.as_duration() => {}
                _ => return anyhow!("the lock is lost, so the command was stopped"),
            }
        }
    }

    /// Within the lock's delay, before another can have it.
    async fn stop(&self, child: &mut Child) {
        let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) else { return };
        for signal in [Signal::TERM, Signal::KILL] {
            let _may_have_ended = kill_process_group(group, signal);
            if timeout(self.delay.as_duration() / 2, child.wait()).await.is_ok() {
                return;
            }
        }
    }
}
