//! Keeps one template's file up to date.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use drover_model::job::Template;
use futures_util::future::select_all;
use tokio::time::{Instant, timeout, timeout_at};

use super::go::strings::{bytes_from, text_from};
use super::program::Program;
use super::scope::Inputs;
use super::side_files::SideFile;
use super::source::Query;
use super::watches::{Share, Watches};
use crate::blocking::unblock;
use crate::{Ownership, Place, TaskContext, WriteRetry};

/// How long a source may be silent before the task says what it waits for.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Follower {
    task: TaskContext,
    block: Template,
    program: Arc<Program>,
    watches: Arc<Watches>,
    shares: BTreeMap<Query, Share>,
    /// Whether the task has been given the file, so that a write that fails must not end it.
    is_in_use: bool,
    retry: WriteRetry,
}

pub(super) fn destination(task: &TaskContext, block: &Template) -> Result<Place, String> {
    task.place(&task.environment_before_templates().interpolate(&block.destination))
        .map_err(|error| error.to_string())
}

fn permissions(block: &Template) -> u32 {
    u32::from_str_radix(&block.perms, 8).unwrap_or(0o644)
}

/// Such a file would run with the rights of its owner, whom the job chooses.
pub(super) fn check_permissions(block: &Template) -> Result<(), String> {
    (permissions(block) & 0o6000 == 0).then_some(()).ok_or_else(|| {
        format!("`perms` is {:?}, and may set neither the user id nor the group id", block.perms)
    })
}

impl Follower {
    pub(super) async fn new(
        task: TaskContext,
        block: Template,
        watches: Arc<Watches>,
        is_adopted: bool,
    ) -> Result<Self, String> {
        // A task that runs already is not ended for it. Its file is written without those bits.
        if !is_adopted {
            check_permissions(&block)?;
        }
        let mut text = block.data.clone();
        if text.is_empty() {
            let path = task.environment().interpolate(&block.source);
            let read = watches
                .files
                .get(&task, &path)
                .await
                .map_err(|error| format!("cannot read {:?}: {error}", block.source))?;
            text = text_from(&read.ok_or(format!("its source {:?} does not exist", block.source))?);
        }
        let program =
            Arc::new(Program::parse(&text, &block).map_err(|mistake| mistake.to_string())?);
        let retry = WriteRetry::new(&task, "Template");
        let shares = BTreeMap::new();
        Ok(Self { task, block, program, watches, shares, is_in_use: is_adopted, retry })
    }

    async fn any_change(&mut self) {
        if self.shares.is_empty()
            || select_all(self.shares.values_mut().map(|share| Box::pin(share.known.changed())))
                .await
                .0
                .is_err()
        {
            std::future::pending().await
        }
    }

    /// Waits until something that it reads has changed and has come to rest, or a write is to be retried.
    pub(super) async fn stale(&mut self) {
        if let Some(pause) = self.retry.pause() {
            return tokio::time::sleep(pause).await;
        }
        if self.block.once {
            self.shares.clear();
        }
        self.any_change().await;
        if let Some((quiet, most)) = self.watches.settings.quiet_times(self.block.wait.as_ref()) {
            let end = Instant::now() + most;
            while Instant::now() < end
                && timeout_at(end.min(Instant::now() + quiet), self.any_change()).await.is_ok()
            {
            }
        }
    }

    /// Renders it as soon as all that it reads is there, and says whether the file has changed.
    pub(super) async fn refresh(&mut self) -> Result<bool, String> {
        let (text, side_files) = self.render().await?;
        let place = destination(&self.task, &self.block)?;
        let written = async {
            for file in side_files {
                let written = file.write(&self.task, self.watches.limits.bytes as u64).await;
                written.map_err(|problem| format!("writeToFile: {problem}"))?;
            }
            let written = self.write(&place, bytes_from(&text)).await;
            written.map_err(|error| format!("cannot write it: {error}"))
        };
        let written = written.await;
        if !std::mem::replace(&mut self.is_in_use, true) {
            return written;
        }
        let has_changed = written == Ok(true);
        let name = &self.block.destination;
        self.retry.note(written.map(drop).map_err(|problem| format!("{name}: {problem}")));
        Ok(has_changed)
    }

    /// Says whether the file has changed.
    async fn write(&self, place: &Place, bytes: Vec<u8>) -> std::io::Result<bool> {
        let old = place.read(self.watches.limits.bytes as u64).await;
        if old.is_ok_and(|old| old.as_ref() == Some(&bytes)) {
            return Ok(false);
        }
        let ownership = Ownership {
            mode: permissions(&self.block),
            uid: self.block.uid.and_then(|id| id.try_into().ok()),
            gid: self.block.gid.and_then(|id| id.try_into().ok()),
        };
        self.task.write_file(place, bytes, ownership).await.map(|()| true)
    }

    async fn render(&mut self) -> Result<(String, Vec<SideFile>), String> {
        let mut said = String::new();
        let mut is_late = false;
        loop {
            let answers = self
                .shares
                .iter_mut()
                .filter_map(|(query, share)| {
                    Some((query.clone(), share.known.borrow_and_update().answer.clone()?))
                })
                .collect();
            let inputs = Inputs {
                env: Some(self.task.environment_before_templates().without_inherited()),
                answers,
                limits: self.watches.limits,
                denied: self.watches.settings.function_denylist.clone(),
            };
            let program = Arc::clone(&self.program);
            let rendering = unblock(move || program.render(inputs)).await;
            let is_whole = rendering.lacking.is_empty();
            // A rendering that lacks something may not get as far as the last one did, and a secret that is dropped would be issued anew.
            self.shares.retain(|query, _| !is_whole || rendering.used.contains(query));
            let is_lost = |query: &&Query| {
                self.shares.get(query).is_some_and(|share| share.known.borrow().is_given_up)
            };
            if let Some(query) = rendering.used.iter().find(is_lost) {
                return Err(format!(
                    "`{}` has failed as often as the node's settings allow",
                    query.function
                ));
            }
            if is_whole {
                let text = rendering.text.map_err(|mistake| mistake.to_string())?;
                return Ok((text, rendering.side_files));
            }
            let mut missing = Vec::new();
            for (query, name) in rendering.lacking {
                let Some(share) = self.shares.get(&query) else {
                    let mut share = self
                        .watches
                        .join(&self.task, &query)
                        .ok_or_else(|| format!("this node has no source for {name}"))?;
                    share.known.mark_changed();
                    self.shares.insert(query, share);
                    continue;
                };
                let known = share.known.borrow();
                match &known.trouble {
                    Some(trouble) if name == query.to_string() => {
                        missing.push(format!("{name}: {trouble}"))
                    }
                    // A source's error may quote what was asked for.
                    Some(_) => missing.push(format!("{name}: it cannot be read")),
                    None => missing.extend((is_late || known.answer == Some(None)).then_some(name)),
                }
            }
            if !missing.is_empty() && std::mem::replace(&mut said, missing.join(", ")) != said {
                self.task.say("Template", format!("Missing: {said}"));
            }
            if is_late {
                self.any_change().await
            } else {
                is_late = timeout(PATIENCE, self.any_change()).await.is_err()
            }
        }
    }
}
