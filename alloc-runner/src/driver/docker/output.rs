//! Copies the engine's log of a container to the task's files, from where any earlier agent stopped.

use std::path::PathBuf;

use reqwest::Method;

use super::engine::{Engine, Frames, Refusal};
use super::record::Record;
use crate::supervisor::{LogFiles, RotatingLog};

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
