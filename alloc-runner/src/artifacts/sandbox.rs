//! The agent's side of a worker: what it is given, and starting and ending it.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::confinement::{Confinement, Paths, SYSTEM_PATHS};
use super::worker::{self, PROGRAM_NAME, Request};
use crate::dirs::{may_mount, remove_tree};
use crate::{Account, TaskContext};

/// The most bytes of a worker's explanation.
const LONGEST_MESSAGE: u64 = 4096;
/// The variables that name authorities, whose files come with them.
const AUTHORITY_VARIABLES: [&str; 5] =
    ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "SSL_CERT_DIR", "SSL_CERT_FILE"];
/// `nobody` by convention, for a machine that has no such user.
const NOBODY: u32 = 65_534;
/// Not the group of `nobody`, whose other processes could else read a worker's through `/proc`.
const WORKER_GROUP: u32 = 65_533;

/// What the process that downloads an artifact may use on the node. By default that is `PATH`, the
/// system's programs, name resolution and CA certificates, and a scratch folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArtifactSandbox {
    /// The agent's environment variables to pass on, such as `HTTPS_PROXY`.
    pub variables: Vec<String>,
    /// Further absolute paths that it may read and run.
    pub readable: Vec<PathBuf>,
    /// Further absolute paths that it may also change.
    pub writable: Vec<PathBuf>,
    /// Lets it use every file that its user can.
    pub disable_filesystem_isolation: bool,
}

/// A worker's folder. One outside the allocation's is removed when this is dropped.
pub(super) struct Scratch {
    pub(super) path: PathBuf,
    is_outside: bool,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.is_outside {
            let _nobody_to_tell = remove_tree(&self.path);
        }
    }
}

impl ArtifactSandbox {
    fn environment(&self) -> Vec<(&str, OsString)> {
        let names = self.variables.iter().map(String::as_str).chain(["PATH"]);
        names.filter_map(|name| Some((name, std::env::var_os(name)?))).collect()
    }

    /// Makes an empty scratch folder for one of `task`'s artifacts. This blocks.
    pub(super) fn prepare(&self, task: &TaskContext) -> io::Result<(Scratch, Confinement)> {
        let nobody = || Account::named("nobody").map_or(NOBODY, |account| account.uid);
        let account = geteuid().is_root().then(|| (nobody(), WORKER_GROUP));
        let has_own_root = may_mount() && !self.disable_filesystem_isolation;
        // Another user gets into the allocation's folder only by a mount.
        let is_outside = account.is_some() && !has_own_root;
        let path = if is_outside {
            std::env::temp_dir().join(format!("{PROGRAM_NAME}-{:x}", fastrand::u128(..)))
        } else {
            let place = task.private_place("download");
            place.parent()?;
            remove_tree(&place.path())?;
            place.path()
        };
        std::fs::DirBuilder::new().mode(0o700).create(&path)?;
        let scratch = Scratch { path: path.clone(), is_outside };
        if let Some((uid, gid)) = account {
            lchown(&path, Some(uid), Some(gid))?;
        }
        let paths = (!self.disable_filesystem_isolation)
            .then(|| self.paths(&task.alloc_context().dirs().root, has_own_root));
        Ok((scratch, Confinement { scratch: path, account, paths }))
    }

    fn paths(&self, alloc_root: &Path, has_own_root: bool) -> Paths {
        let is_plain = |path: &PathBuf| {
            path.is_absolute() && path.components().all(|part| part != Component::ParentDir)
        };
        let environment = self.environment();
        let named = environment
            .iter()
            .filter(|(name, _)| *name == "PATH" || AUTHORITY_VARIABLES.contains(name))
            .flat_map(|(_, value)| std::env::split_paths(value))
            .filter(|path| path.canonicalize().is_ok_and(|real| !alloc_root.starts_with(real)));
        let readable = SYSTEM_PATHS.iter().map(PathBuf::from).chain(named);
        let writable = self.writable.iter().cloned().chain(["/dev/null".into()]);
        Paths {
            readable: readable.chain(self.readable.iter().cloned()).filter(is_plain).collect(),
            writable: writable.filter(is_plain).collect(),
            has_own_root,
        }
    }

    /// Has a worker carry out `request`. Dropping this ends it.
    pub(super) async fn run(&self, task: &TaskContext, request: &Request) -> io::Result<()> {
        let program = program(task)?;
        let child = Command::new(&program)
            .arg0(PROGRAM_NAME)
            .env_clear()
            .envs(self.environment())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| {
                io::Error::other(format!("cannot start {}: {error}", program.display()))
            })?;
        let mut worker = Worker(child);
        let pipes = worker.0.stdin.take().zip(worker.0.stdout.take());
        let (mut input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        // The request holds credentials, so it stays off the disk and the command line.
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        let _its_exit_tells = input.write_all(&line).await;
        let mut message = Vec::new();
        output.take(LONGEST_MESSAGE).read_to_end(&mut message).await?;
        let status = worker.0.wait().await?;
        match String::from_utf8_lossy(&message).trim() {
            _ if status.success() => Ok(()),
            "" => Err(io::Error::other(format!("{PROGRAM_NAME} ended with {status}"))),
            cause => Err(io::Error::other(cause)),
        }
    }
}

fn program(task: &TaskContext) -> io::Result<PathBuf> {
    if worker::is_embedded() {
        // Unlike the binary's path, this still works after an upgrade has replaced the file.
        return Ok("/proc/self/exe".into());
    }
    let mut drivers = task.alloc_context().drivers();
    drivers.find_map(|driver| driver.supervisor_program()).map(Path::to_owned).ok_or_else(|| {
        io::Error::other(
            "this program cannot fetch artifacts; call `supervisor::run_if_requested` first in \
             `main`, or give a driver a supervisor program",
        )
    })
}

/// Kills the worker and what it has started, unless it has been waited for.
struct Worker(Child);

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _may_have_ended = kill_process_group(leader, Signal::KILL);
        }
    }
}
