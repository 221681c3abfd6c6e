//! `alloc exec` and `job action`.

use std::io::{IsTerminal, Read, Write, stdin, stdout};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use drover_model::ClientStatus;
use futures_util::{SinkExt, StreamExt};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;

use super::alloc::find;
use crate::api::{Allocation, Client, Request};
use crate::lookup;
use crate::streams::Answers;

#[derive(Args)]
struct Streams {
    /// Pass standard input on
    #[arg(short = 'i', require_equals = true, num_args = 0..=1, default_value = "true", default_missing_value = "true", action = clap::ArgAction::Set)]
    input: bool,
    /// Give it a terminal; by default if this is one
    #[arg(short = 't', require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    terminal: Option<bool>,
    /// What, followed by a full stop at a line's start, ends a terminal session; or "none"
    #[arg(short = 'e', default_value = "~")]
    escape: String,
}

#[derive(Args)]
pub(super) struct Exec {
    /// The task, if the allocation has several
    #[arg(long)]
    task: Option<String>,
    /// Take the argument for a job, and use one of its running allocations
    #[arg(long)]
    job: bool,
    /// Take an allocation of this group
    #[arg(long, requires = "job")]
    group: Option<String>,
    #[command(flatten)]
    streams: Streams,
    /// The allocation's id, or the start of it
    alloc: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

#[derive(Args)]
pub(super) struct Action {
    /// The job
    #[arg(long)]
    job: String,
    /// The allocation; by default one that runs
    #[arg(long)]
    alloc: Option<String>,
    /// Take an allocation of this group
    #[arg(long, conflicts_with = "alloc")]
    group: Option<String>,
    /// The task, if the allocation has several
    #[arg(long)]
    task: Option<String>,
    #[command(flatten)]
    streams: Streams,
    /// The action's name
    action: String,
}

/// The newest running allocation of the job that is of this group and has this task.
async fn running(
    api: &Client,
    job: &str,
    group: Option<&str>,
    task: Option<&str>,
) -> Result<String> {
    let (api, job) = lookup::job(api, job).await?;
    let is_meant = |alloc: &Allocation| {
        alloc.client_status == ClientStatus::Running
            && group.is_none_or(|name| name == alloc.group)
            && task.is_none_or(|name| alloc.task_states.contains_key(name))
    };
    let allocs = api.job_allocations(&job).await?;
    let best = allocs.into_iter().filter(is_meant).max_by_key(|alloc| alloc.create_index);
    best.map(|alloc| alloc.id.to_string()).context("no such allocation of the job is running")
}

/// The task that was named, or else the allocation's only one.
pub(super) async fn task_of(api: &Client, alloc: &str, named: Option<&str>) -> Result<String> {
    if let Some(name) = named {
        return Ok(name.to_owned());
    }
    let tasks = api
        .get(&format!("allocation/{alloc}"))
        .read::<Allocation>()
        .await?
        .allocated_resources
        .tasks;
    match &tasks.into_keys().collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        several => bail!("the allocation has several tasks, so name one: {}", several.join(", ")),
    }
}

impl Exec {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let id = if self.job {
            running(api, &self.alloc, self.group.as_deref(), self.task.as_deref()).await?
        } else {
            find(api, &self.alloc).await?
        };
        let task = task_of(api, &id, self.task.as_deref()).await?;
        self.streams
            .attach(
                api.get(&format!("client/allocation/{id}/exec"))
                    .with("task", task)
                    .with("command", json!(self.command)),
            )
            .await
    }
}

impl Action {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let id = match &self.alloc {
            Some(prefix) => find(api, prefix).await?,
            None => running(api, &self.job, self.group.as_deref(), self.task.as_deref()).await?,
        };
        let task = task_of(api, &id, self.task.as_deref()).await?;
        let (api, job) = lookup::job(api, &self.job).await?;
        self.streams
            .attach(
                api.get(&format!("job/{job}/action"))
                    .with("allocID", id)
                    .with("task", task)
                    .with("action", &self.action),
            )
            .await
    }
}

/// Keys go to the task as they are, until this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let usual = tcgetattr(stdin()).ok()?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _may_be_gone = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

/// On a thread of its own, since a read of standard input cannot be called off.
fn keys(is_wanted: bool) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 32 << 10];
        while is_wanted
            && let Ok(length @ 1..) = stdin().read(&mut buffer)
            && sender.blocking_send(buffer[..length].to_vec()).is_ok()
        {}
    });
    receiver
}

fn window() -> Value {
    tcgetwinsize(stdout()).map_or(
        json!({}),
        |size| json!({ "tty_size": { "height": size.ws_row, "width": size.ws_col } }),
    )
}

impl Streams {
    async fn attach(&self, request: Request<'_>) -> Result<u8> {
        let is_terminal =
            self.terminal.unwrap_or(self.input && stdin().is_terminal() && stdout().is_terminal());
        let (mut sink, mut messages) = request.with("tty", is_terminal).websocket().await?.split();
        let _raw = is_terminal.then(RawMode::enter);
        let mut keys = keys(self.input);
        let mut resized = signal(SignalKind::window_change())?;
        let typing = async {
            let mut frame = if is_terminal { window() } else { json!({}) };
            let mut is_open = true;
            let mut recent = vec![b'\r'];
            let escape = [b"\r", self.escape.as_bytes(), b"."].concat();
            while sink.send(Message::text(frame.to_string())).await.is_ok() {
                frame = tokio::select! {
                    typed = keys.recv(), if is_open => {
                        is_open = typed.is_some();
                        recent.drain(..recent.len().saturating_sub(escape.len()));
                        recent.extend(typed.iter().flatten());
                        if is_terminal && self.escape != "none" && recent.windows(escape.len()).any(|keys| keys == escape) {
                            return Ok(0);
                        }
                        typed.map_or(json!({ "stdin": { "close": true } }), |bytes| json!({
                            "stdin": { "data": BASE64_STANDARD.encode(bytes) },
                        }))
                    }
                    _ = resized.recv() => window(),
                };
            }
            std::future::pending().await
        };
        let showing = async {
            while let Some(message) = messages.next().await {
                let frame: Value = match message.context("the connection was lost")? {
                    Message::Close(Some(end)) if !end.reason.is_empty() => bail!("{}", end.reason),
                    message => serde_json::from_slice(&message.into_data()).unwrap_or_default(),
                };
                let bytes = |name: &str| {
                    BASE64_STANDARD.decode(frame[name]["data"].as_str().unwrap_or_default())
                };
                crate::show::bytes(&bytes("stdout")?);
                let _may_be_closed = std::io::stderr().write_all(&bytes("stderr")?);
                if frame["exited"] == true {
                    return Ok(frame["result"]["exit_code"].as_i64().unwrap_or(0) as u8);
                }
            }
            bail!("the connection ended before the command did")
        };
        tokio::select! {
            code = typing => code,
            code = showing => code,
        }
    }
}
