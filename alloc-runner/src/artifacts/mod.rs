//! Fetching a task's artifacts.
//!
//! A worker process downloads and unpacks each in a scratch folder, without the agent's rights.
//! The agent only moves the resulting files to their place.

mod checksum;
mod confinement;
mod disk;
mod git;
mod sandbox;
mod source;
mod subfolder;
mod unpack;
mod web;
pub(crate) mod worker;

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use drover_model::job::{Artifact, ArtifactMode};
use serde::{Deserialize, Serialize};

pub use self::sandbox::ArtifactSandbox;
use self::source::Source;
use self::unpack::Unpacker;
use self::worker::Request;
use crate::blocking::unblock;
use crate::dirs::remove_tree;
use crate::{Account, HookError, Ownership, Place, RunId, TaskContext, TaskHook, TaskSpec};

/// The size and time limits on one artifact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ArtifactLimits {
    /// The maximum size of a download, in bytes.
    pub download_bytes: u64,
    /// The maximum unpacked size, in bytes.
    pub unpacked_bytes: u64,
    /// The maximum number of files, links and folders in an archive.
    pub files: u64,
    /// The timeout for a download over HTTP.
    pub http_timeout: Duration,
    /// The timeout for a git clone.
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

impl ArtifactLimits {
    /// For files that are on a node's disk already.
    fn unlimited() -> Self {
        Self { unpacked_bytes: u64::MAX, files: u64::MAX, ..Self::default() }
    }
}

/// The [`TaskHook`] for `artifact` blocks. Each is fetched once, however often its task restarts,
/// unless a reboot takes it from `secrets`.
///
/// It fetches in a process of its own: this program again, if that calls
/// [`run_if_requested`](crate::supervisor::run_if_requested), or else a driver's supervisor.
#[derive(Clone, Debug, Default)]
pub struct Artifacts {
    limits: ArtifactLimits,
    sandbox: ArtifactSandbox,
}

impl Artifacts {
    /// Creates the hook with `limits` in place of the default limits.
    pub fn new(limits: ArtifactLimits) -> Self {
        Self { limits, sandbox: ArtifactSandbox::default() }
    }

    /// Sets the extra variables and paths that the downloading process may use.
    #[must_use]
    pub fn sandbox(self, sandbox: ArtifactSandbox) -> Self {
        Self { sandbox, ..self }
    }

    /// Says whether any of it went into `secrets`.
    async fn fetch(&self, task: &TaskContext, artifact: &Artifact) -> io::Result<bool> {
        let env = task.environment();
        let source = env.interpolate(&artifact.source);
        let options = env.interpolate_labels(&artifact.options);
        let is_git = Source::parse(&source, options.clone())?.is_git;
        let destination = task.place(&env.interpolate(&artifact.destination))?;
        let user = env.interpolate(&task.task().user);
        let runs_as_agent = user.is_empty() && task.runs_on_node();
        let chown = artifact.chown && !runs_as_agent && rustix::process::geteuid().is_root();
        let owner = if chown { Some(owner(task, user).await?) } else { None };

        let sandbox = self.sandbox.clone();
        let for_task = task.clone();
        let (scratch, confinement) = unblock(move || sandbox.prepare(&for_task)).await?;
        let request = Request {
            source,
            options,
            headers: env.interpolate_labels(&artifact.headers),
            insecure: artifact.insecure,
            is_file: artifact.mode == ArtifactMode::File,
            limits: self.limits,
            confinement,
        };
        // The worker times a download itself, so that unpacking does not count.
        let time = if is_git { self.limits.git_timeout } else { Duration::MAX };
        let fetched = tokio::time::timeout(time, self.sandbox.run(task, &request))
            .await
            .unwrap_or_else(|_| Err(io::Error::other("it took too long")));
        let task = task.clone();
        unblock(move || {
            let installed = fetched.and_then(|()| {
                let output = Place::at(&scratch.path).join(worker::OUTPUT)?;
                install(&task, &output, destination, owner)
            });
            let _goes_with_the_allocation = remove_tree(&scratch.path);
            installed
        })
        .await
    }
}

/// Moves `output` to its place, and says whether any of it went into `secrets`. This blocks.
fn install(
    task: &TaskContext,
    output: &Place,
    destination: Place,
    owner: Option<Account>,
) -> io::Result<bool> {
    let secrets = task.dirs().secrets;
    let is_in_secrets = match secrets.strip_prefix(destination.path()) {
        Ok(below) => output.join(below)?.path().symlink_metadata().is_ok(),
        Err(_) => destination.path().starts_with(&secrets),
    };
    let moved = Unpacker::new(destination, ArtifactLimits::unlimited(), owner).tree(output);
    match moved {
        Err(error) if is_in_secrets => Err(task.explain_full_secrets(error)),
        moved => moved.map(|()| is_in_secrets),
    }
}

/// The file that says that the artifact at `position` has been fetched.
fn record(task: &TaskContext, position: usize, is_in_secrets: bool) -> io::Result<Place> {
    let name = format!("artifact-{position}");
    if is_in_secrets { task.secrets_records().join(name) } else { Ok(task.private_place(&name)) }
}

/// Whom `chown` gives the files to.
async fn owner(task: &TaskContext, user: String) -> io::Result<Account> {
    let failed = |why: String| io::Error::other(format!("`chown`: {why}"));
    if let Some(driver) = task.driver_with_own_users() {
        let run = RunId::new(task.alloc_context().alloc().id, task.name(), 0);
        match driver.account(&TaskSpec::new(task, run)).await {
            Ok(Some(account)) => return Ok(account),
            Ok(None) if user.is_empty() => {}
            Ok(None) => {
                let why =
                    format!("its image is not known yet, so write the user {user:?} as UID:GID");
                return Err(failed(why));
            }
            Err(error) => return Err(failed(error.to_string())),
        }
    }
    let name = if user.is_empty() { "nobody".to_owned() } else { user };
    unblock(move || {
        Account::named(&name).ok_or_else(|| failed(format!("there is no user {name:?}")))
    })
    .await
}

#[async_trait]
impl TaskHook for Artifacts {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let mut is_first = true;
        for (position, artifact) in
            task.task().artifacts.iter().enumerate().filter(|_| !task.is_running())
        {
            let records = [false, true].map(|is_in_secrets| record(task, position, is_in_secrets));
            if records.iter().flatten().any(|record| record.path().exists()) {
                continue;
            }
            if std::mem::take(&mut is_first) {
                task.say("Downloading Artifacts", "Client is downloading artifacts");
            }
            let fetching = async {
                let is_in_secrets = self.fetch(task, artifact).await?;
                record(task, position, is_in_secrets)?.write([], Ownership::mode(0o600)).await
            };
            fetching.await.map_err(|error| {
                let source = source::without_secrets(&artifact.source);
                HookError::passing(format!("cannot fetch {source}: {error}"))
                    .titled("Failed Artifact Download")
            })?;
        }
        Ok(())
    }
}
