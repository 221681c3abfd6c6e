//! A container that has started: its output, its end, and commands inside it.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

use super::engine::{Engine, Frames, Refusal};
use crate::supervisor::{LogFiles, RotatingLog};
use crate::{
    Companion, DriverError, ExecInput, ExecOutput, ExecSession, Exit, Signal, TaskHandle, Usage,
};

const RETRY: Duration = Duration::from_secs(1);

/// What is kept on disk about one run, from before its container starts.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub(super) format: u32,
    pub(super) id: String,
    pub(super) image: String,
    pub(super) has_terminal: bool,
    pub(super) advertises_ipv6: bool,
    pub(super) logs: Option<(PathBuf, String, u64, u64)>,
    /// For each stream, the time of the last entry that was copied, and how many had that time.
    copied: [(i64, u32); 2],
}

impl Record {
    pub(super) const FORMAT: u32 = 1;

    pub(super) fn read(file: &Path) -> Result<Option<Self>, DriverError> {
        let unusable = |cause: &dyn std::fmt::Display| {
            DriverError::Fatal(format!("cannot use {}: {cause}", file.display()))
        };
        match std::fs::read(file).map(|bytes| serde_json::from_slice::<Self>(&bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(Ok(record)) if record.format > Self::FORMAT => {
                Err(unusable(&"a newer release has written it"))
            }
            read => {
                read.map_err(|error| unusable(&error))?.map(Some).map_err(|error| unusable(&error))
            }
        }
    }

    pub(super) fn write(&self, file: &Path) -> io::Result<()> {
        let draft = file.with_added_extension("new");
        std::fs::write(&draft, serde_json::to_vec(self)?)?;
        std::fs::rename(draft, file)
    }
}

pub(super) struct Container {
    engine: Engine,
    id: String,
    address: Option<IpAddr>,
    exit: watch::Receiver<Option<Exit>>,
    _watcher: Companion,
}

impl Container {
    pub(super) fn watch(engine: Engine, record: Record, file: PathBuf, inspected: &Value) -> Self {
        let field = if record.advertises_ipv6 { "GlobalIPv6Address" } else { "IPAddress" };
        let address = inspected["NetworkSettings"]["Networks"]
            .as_object()
            .into_iter()
            .flatten()
            .find_map(|(_, network)| network[field].as_str()?.parse().ok());
        let (id, (ended, exit)) = (record.id.clone(), watch::channel(None));
        let mut copier = Copier { engine: engine.clone(), record, file };
        Self {
            engine,
            id,
            address,
            exit,
            _watcher: Companion::start(async move {
                drop(ended.send_replace(Some(copier.until_exit().await)))
            }),
        }
    }
}

/// Copies the engine's log of a container to the task's files, from where any earlier agent stopped.
struct Copier {
    engine: Engine,
    record: Record,
    file: PathBuf,
}

impl Copier {
    async fn until_exit(&mut self) -> Exit {
        let (engine, id) = (self.engine.clone(), self.record.id.clone());
        let waiting = async {
            loop {
                let _inspecting_tells = engine
                    .json(engine.request(Method::POST, &format!("containers/{id}/wait")))
                    .await;
                match engine.inspect(&id).await {
                    Ok(None) => return Exit::unknown("its container was removed"),
                    Ok(Some(found)) if found["State"]["Running"] == false => {
                        return exit_of(&found["State"]);
                    }
                    _ => tokio::time::sleep(RETRY).await,
                }
            }
        };
        let following = async {
            loop {
                let _may_have_no_log = self.copy(true).await;
                tokio::time::sleep(RETRY).await;
            }
        };
        let exit = tokio::select! {
            exit = waiting => exit,
            exit = following => exit,
        };
        // A stream that follows can end ahead of the last lines.
        let _may_have_no_log = self.copy(false).await;
        exit
    }

    async fn copy(&mut self, follow: bool) -> Result<(), Refusal> {
        let Some((dir, task, max_files, max_file_bytes)) = self.record.logs.clone() else {
            return Ok(());
        };
        let files = LogFiles { dir, task, max_files, max_file_bytes };
        let mut logs = ["stdout", "stderr"].map(|stream| RotatingLog::open(&files, stream).ok());
        // The streams' entries can be a little out of order with each other.
        let since =
            (self.record.copied[0].0.max(self.record.copied[1].0) / 1_000_000_000 - 5).max(0);
        let path = format!(
            "containers/{}/logs?stdout=1&stderr=1&timestamps=1&follow={follow}&since={since}",
            self.record.id
        );
        let mut response = self.engine.send(self.engine.request(Method::GET, &path)).await?;
        let (mut frames, mut lines, mut seen) = (Frames::default(), Vec::new(), [(0, 0); 2]);
        while let Some(bytes) = response.chunk().await.map_err(|error| self.engine.lost(&error))? {
            let entries = if self.record.has_terminal {
                whole_lines(&mut lines, &bytes)
            } else {
                frames.feed(&bytes)
            };
            for (is_stderr, entry) in entries {
                let (stream, (time, text)) = (usize::from(is_stderr), stamped(&entry));
                seen[stream] = (time, if seen[stream].0 == time { seen[stream].1 + 1 } else { 1 });
                if seen[stream] > self.record.copied[stream] {
                    let _costs_lines_and_not_the_task =
                        logs[stream].as_mut().map(|log| log.write(text));
                    self.record.copied[stream] = seen[stream];
                }
            }
            let _at_worst_lines_repeat = self.record.write(&self.file);
        }
        Ok(())
    }
}

/// A terminal's log has no frames.
fn whole_lines(pending: &mut Vec<u8>, bytes: &[u8]) -> Vec<(bool, Vec<u8>)> {
    pending.extend(bytes);
    let whole = pending
        .iter()
        .rposition(|&byte| byte == b'\n')
        .map_or(if pending.len() > 1 << 20 { pending.len() } else { 0 }, |end| end + 1);
    pending
        .drain(..whole)
        .as_slice()
        .split_inclusive(|&byte| byte == b'\n')
        .map(|line| (false, line.to_vec()))
        .collect()
}

fn stamped(entry: &[u8]) -> (i64, &[u8]) {
    let (stamp, text) =
        entry.split_at(entry.iter().position(|&byte| byte == b' ').map_or(0, |space| space + 1));
    let time = str::from_utf8(stamp)
        .ok()
        .and_then(|stamp| stamp.trim_end().parse::<jiff::Timestamp>().ok());
    (time.map_or(0, |time| time.as_nanosecond() as i64), text)
}

fn exit_of(state: &Value) -> Exit {
    let exit = Exit::code(state["ExitCode"].as_i64().map_or(-1, |code| code as i32));
    if state["OOMKilled"] == true && !exit.is_success() { exit.out_of_memory() } else { exit }
}

#[async_trait]
impl TaskHandle for Container {
    async fn wait(&self) -> Exit {
        self.exit
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|exit| exit.clone())
            .unwrap_or_else(|| Exit::unknown("its container is no longer watched"))
    }

    async fn signal(&self, signal: Signal) -> Result<(), DriverError> {
        match self
            .engine
            .call(
                Method::POST,
                &format!("containers/{}/kill?signal={}", self.id, signal.number()),
                None,
            )
            .await
        {
            // It is gone, or does not run.
            Err(refusal) if !refusal.status.is_some_and(|status| status.is_client_error()) => {
                Err(refusal.while_trying(&format!("send {signal}")))
            }
            _ => Ok(()),
        }
    }

    async fn usage(&self) -> Option<Usage> {
        let stats = self
            .engine
            .call(
                Method::GET,
                &format!("containers/{}/stats?stream=false&one-shot=true", self.id),
                None,
            )
            .await
            .ok()?;
        let memory = &stats["memory_stats"];
        let memory_bytes = [&memory["stats"]["rss"], &memory["stats"]["anon"], &memory["usage"]]
            .into_iter()
            .find_map(Value::as_u64)?;
        Some(Usage {
            memory_bytes,
            cpu_time: Duration::from_nanos(
                stats["cpu_stats"]["cpu_usage"]["total_usage"].as_u64()?,
            ),
        })
    }

    fn address(&self) -> Option<IpAddr> {
        self.address
    }
}

/// The engine cannot end such a command, which only loses its input and output with its session.
pub(super) async fn exec(
    engine: Engine,
    container: &str,
    words: &[String],
    terminal: bool,
) -> Result<ExecSession, Refusal> {
    let wish = json!({
        "Cmd": words, "Tty": terminal, "AttachStdin": true, "AttachStdout": true,
        "AttachStderr": true,
    });
    let created =
        engine.call(Method::POST, &format!("containers/{container}/exec"), Some(&wish)).await?;
    let path = format!("exec/{}", created["Id"].as_str().unwrap_or_default());
    let start = engine
        .request(Method::POST, &format!("{path}/start"))
        .header("connection", "Upgrade")
        .header("upgrade", "tcp")
        .json(&json!({ "Tty": terminal }));
    let (mut reader, mut writer) = tokio::io::split(
        engine.send(start).await?.upgrade().await.map_err(|error| engine.lost(&error))?,
    );
    Ok(ExecSession::start(move |mut typed, shown| async move {
        let feeding = async {
            while let Some(input) = typed.recv().await {
                match input {
                    ExecInput::Data(bytes) => drop(writer.write_all(&bytes).await),
                    ExecInput::End if terminal => drop(writer.write_all(b"\x04").await),
                    ExecInput::End => drop(writer.shutdown().await),
                    ExecInput::Resize { rows, columns } => drop(
                        engine
                            .call(
                                Method::POST,
                                &format!("{path}/resize?h={rows}&w={columns}"),
                                None,
                            )
                            .await,
                    ),
                }
            }
            std::future::pending().await
        };
        let showing = async {
            let (mut frames, mut bytes) = (Frames::default(), vec![0; 32 << 10]);
            while let Ok(length @ 1..) = reader.read(&mut bytes).await {
                for (is_stderr, data) in if terminal {
                    vec![(false, bytes[..length].to_vec())]
                } else {
                    frames.feed(&bytes[..length])
                } {
                    let _session_ends_too = shown
                        .send(if is_stderr {
                            ExecOutput::Stderr(data)
                        } else {
                            ExecOutput::Stdout(data)
                        })
                        .await;
                }
            }
        };
        tokio::select! {
            () = feeding => {}
            () = showing => {}
        }
        // The output can end a moment before the engine has the exit.
        loop {
            match engine.call(Method::GET, &format!("{path}/json"), None).await {
                Ok(found) if found["Running"] == true => {
                    tokio::time::sleep(Duration::from_millis(20)).await
                }
                found => {
                    return found
                        .ok()
                        .and_then(|found| found["ExitCode"].as_i64())
                        .map_or(-1, |code| code as i32);
                }
            }
        }
    }))
}
