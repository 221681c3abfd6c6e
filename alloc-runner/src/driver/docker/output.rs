//! Copies the engine's log of a container to the task's files, from where any earlier agent stopped.

use std::path::PathBuf;

use reqwest::Method;

use super::engine::{Engine, Frames, Refusal};
use super::record::Record;
use crate::supervisor::{LogFiles, RotatingLog};

/// The engine cuts lines at 16 KiB.
const LONGEST_ENTRY: usize = 1 << 20;

pub(super) struct Copier {
    pub(super) engine: Engine,
    pub(super) record: Record,
    pub(super) file: PathBuf,
}

impl Copier {
    pub(super) async fn copy(&mut self, follow: bool) -> Result<(), Refusal> {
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
        let mut frames = Frames::default();
        let mut lines = Vec::new();
        let mut seen = [(0, 0); 2];
        let mut is_open = true;
        while is_open {
            let bytes = response.chunk().await.map_err(|error| self.engine.lost(&error))?;
            is_open = bytes.is_some();
            let bytes = bytes.unwrap_or_default();
            let entries = if self.record.has_terminal {
                lines.extend(bytes);
                terminal_entries(&mut lines, is_open)
            } else {
                frames.feed(&bytes)
            };
            if entries.is_empty() {
                continue;
            }
            for (is_stderr, entry) in entries {
                let stream = usize::from(is_stderr);
                let (time, text) = stamped(&entry);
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

/// Takes the whole entries off a terminal's log, which has no frames. One ends with its line, with
/// the log, or where the engine has cut a long line and repeats its time.
fn terminal_entries(pending: &mut Vec<u8>, is_open: bool) -> Vec<(bool, Vec<u8>)> {
    let mut entries = Vec::new();
    let mut rest = pending.as_slice();
    while !rest.is_empty() {
        let stamp = &rest[..rest.len() - stamped(rest).1.len()];
        let is_end = |&at: &usize| {
            rest[at - 1] == b'\n' || !stamp.is_empty() && rest[at..].starts_with(stamp)
        };
        let whole = (!is_open || rest.len() > LONGEST_ENTRY).then_some(rest.len());
        let Some(end) = (1..=rest.len()).find(is_end).or(whole) else { break };
        entries.push((false, rest[..end].to_vec()));
        rest = &rest[end..];
    }
    *pending = rest.to_vec();
    entries
}

fn stamped(entry: &[u8]) -> (i64, &[u8]) {
    let (stamp, text) =
        entry.split_at(entry.iter().position(|&byte| byte == b' ').map_or(0, |space| space + 1));
    let time = str::from_utf8(stamp)
        .ok()
        .and_then(|stamp| stamp.trim_end().parse::<jiff::Timestamp>().ok());
    (time.map_or(0, |time| time.as_nanosecond() as i64), text)
}
