//! Downloading a task's artifacts.

mod checksum;
mod disk;
mod git;
mod source;
mod unpack;
mod web;

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use drover_model::job::{Artifact, ArtifactMode};

use self::source::Source;
use self::unpack::{Format, Unpacker};
use crate::blocking::unblock;
use crate::{Account, HookError, Ownership, Place, TaskContext, TaskHook};

/// What one artifact may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArtifactLimits {
    /// The bytes of a download.
    pub download_bytes: u64,
    /// The bytes that it unpacks to.
    pub unpacked_bytes: u64,
    /// The files, links and folders that it unpacks to.
    pub files: u64,
    /// The time for a download over HTTP.
    pub http_timeout: Duration,
    /// The time for a clone.
    pub git_timeout: Duration,
}

impl Default for ArtifactLimits {
    fn default() -> Self {
        let time = Duration::from_secs(1800);
        Self {
            download_bytes: 100 << 30,
            unpacked_bytes: 100 << 30,
            files: 100_000,
            http_timeout: time,
            git_timeout: time,
        }
    }
}

/// The [`TaskHook`] for `artifact` blocks. Each is fetched once, however often its task restarts.
#[derive(Clone, Debug, Default)]
pub struct Artifacts(ArtifactLimits);

impl Artifacts {
    /// With other limits than the default.
    pub fn new(limits: ArtifactLimits) -> Self {
        Self(limits)
    }

    async fn fetch(
        &self,
        task: &TaskContext,
        artifact: &Artifact,
        scratch: Place,
    ) -> io::Result<()> {
        let env = task.environment();
        let source = Source::parse(
            &env.interpolate(&artifact.source),
            env.interpolate_labels(&artifact.options),
        )?;
        let destination = task.place(&env.interpolate(&artifact.destination))?;
        let (user, folder) = (env.interpolate(&task.task().user), scratch.path());
        let chown = artifact.chown && rustix::process::geteuid().is_root();
        let owner = unblock(move || {
            let _may_be_absent = std::fs::remove_dir_all(scratch.path());
            scratch.folder()?;
            let name = if user.is_empty() { "nobody" } else { &user };
            chown
                .then(|| {
                    Account::named(name).ok_or_else(|| {
                        io::Error::other(format!("`chown`: there is no user {name:?}"))
                    })
                })
                .transpose()
        });
        let mut unpacker = Unpacker::new(destination, self.0, owner.await?);
        let late = |_| io::Error::other("it took too long");
        if source.is_git {
            let tree = tokio::time::timeout(self.0.git_timeout, git::clone(&source, &folder))
                .await
                .map_err(late)??;
            return unblock(move || unpacker.within(&source.subfolder).tree(&tree)).await;
        }
        let (file, headers) = (folder.join("download"), env.interpolate_labels(&artifact.headers));
        tokio::time::timeout(
            self.0.http_timeout,
            web::download(&source, &headers, artifact.insecure, self.0.download_bytes, &file),
        )
        .await
        .map_err(late)??;
        let (format, name) = Format::of(&source.file_name(), source.option("archive"))?;
        let name = if artifact.mode == ArtifactMode::File {
            String::new()
        } else {
            source.option("filename").map_or(name, str::to_owned)
        };
        unblock(move || {
            unpacker.within(&source.subfolder).file(std::fs::File::open(file)?, format, &name)
        })
        .await
    }
}

#[async_trait]
impl TaskHook for Artifacts {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let mut is_first = true;
        for (position, artifact) in
            task.task().artifacts.iter().enumerate().filter(|_| !task.is_running())
        {
            let (done, scratch) = (
                task.private_place(&format!("artifact-{position}")),
                task.private_place("download"),
            );
            if done.read(0).await.is_ok_and(|found| found.is_some()) {
                continue;
            }
            if std::mem::take(&mut is_first) {
                task.say("Downloading Artifacts", "Client is downloading artifacts");
            }
            let fetched = async {
                self.fetch(task, artifact, scratch.clone()).await?;
                done.write([], Ownership::mode(0o600)).await
            }
            .await;
            let _may_be_absent = tokio::fs::remove_dir_all(scratch.path()).await;
            fetched.map_err(|error| {
                HookError::passing(format!(
                    "cannot fetch {}: {error}",
                    source::without_secrets(&artifact.source)
                ))
                .titled("Failed Artifact Download")
            })?;
        }
        Ok(())
    }
}
