//! The agent's side: starting a supervisor, finding it again and talking to it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use rustix::fs::MemfdFlags;
use rustix::net::SendFlags;

use super::fork_server::{ForkServer, RunFiles};
use super::record::{Ending, Record};
use super::{EMBEDDED, Launch, VERSION, tree};
use crate::Uptime;
use crate::blocking::unblock;

const RECORD: &str = "record";
const DEADLINE: &str = "deadline";

/// Why a supervisor could not be started or reached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)] // Each message says it.
pub enum SupervisorError {
    #[error(
        "this program cannot supervise tasks; call `supervisor::run_if_requested` first in `main`, \
         or name a supervisor program"
    )]
    NotEmbedded,
    #[error("cannot start the supervisor {}: {cause}", .program.display())]
    Spawn { program: PathBuf, cause: io::Error },
    #[error("{0}")]
    NotStarted(String),
    #[error(
        "the run in {} uses supervisor protocol {found} and this release {VERSION}; \
         stop the task with the release that started it", .dir.display()
    )]
    Version { dir: PathBuf, found: String },
    #[error("cannot use the supervisor's folder {}: {cause}", .dir.display())]
    Folder { dir: PathBuf, cause: io::Error },
}

/// Starts supervisors and adopts those of an earlier agent. By default they are this binary again.
#[derive(Clone, Debug)]
pub struct Supervisor {
    program: Option<PathBuf>,
    fork_server: Arc<ForkServer>,
}

impl Default for Supervisor {
    fn default() -> Self {
        /// One fork server serves every driver.
        static OF_THIS_BINARY: LazyLock<Arc<ForkServer>> = LazyLock::new(Arc::default);
        Self { program: None, fork_server: Arc::clone(&OF_THIS_BINARY) }
    }
}

/// One run of a task. Dropping it leaves the task running.
#[derive(Debug)]
pub struct Supervised {
    dir: PathBuf,
    /// Absent if the supervisor had ended when it was adopted.
    connection: Option<tokio::net::UnixStream>,
}

impl Supervisor {
    /// Uses `program`, which calls [`run_if_requested`](super::run_if_requested).
    pub fn at(program: impl Into<PathBuf>) -> Self {
        Self { program: Some(program.into()), fork_server: Arc::default() }
    }

    /// The program that was given to [`at`](Self::at).
    pub fn separate_program(&self) -> Option<&Path> {
        self.program.as_deref()
    }

    /// Returns the program that supervises, or why there is none.
    pub fn program(&self) -> Result<&Path, SupervisorError> {
        match &self.program {
            Some(program) => Ok(program),
            // Unlike the binary's path, this still works after an upgrade has replaced the file.
            None if EMBEDDED.load(Ordering::Relaxed) => Ok(Path::new("/proc/self/exe")),
            None => Err(SupervisorError::NotEmbedded),
        }
    }

    /// Starts a task and returns once it runs. `dir` stands for this run, and must not exist.
    pub async fn start(&self, dir: &Path, launch: Launch) -> Result<Supervised, SupervisorError> {
        let program = self.program()?.to_owned();
        let dir = dir.to_owned();
        let fork_server = Arc::clone(&self.fork_server);
        let run = unblock(move || spawn(&fork_server, program, dir, launch)).await?;
        if run.receive().await {
            return Ok(run);
        }
        match run.wait().await {
            Ending::NotStarted(reason) => Err(SupervisorError::NotStarted(reason)),
            _ => Ok(run),
        }
    }

    /// Finds the run that was started in `dir`, whether or not it has ended. `None` means that no
    /// task was ever launched there, and `dir` is free for [`start`](Self::start).
    pub async fn adopt(&self, dir: &Path) -> Result<Option<Supervised>, SupervisorError> {
        if matches!(dir.try_exists(), Ok(false)) {
            return Ok(None);
        }
        let dir = dir.to_owned();
        unblock(move || find(dir)).await
    }
}

impl Supervised {
    /// Sends a signal to the task's first process. When that ends, all its other processes are
    /// killed. A task that has ended already is no error.
    pub fn signal(&self, signal: u8) -> io::Result<()> {
        let Some(connection) = &self.connection else { return Ok(()) };
        match rustix::net::send(connection, &[signal], SendFlags::NOSIGNAL) {
            Ok(_) | Err(rustix::io::Errno::PIPE | rustix::io::Errno::CONNRESET) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Has the supervisor kill the task at `time`, or never.
    pub fn kill_at(&self, time: Option<Uptime>) -> io::Result<()> {
        Uptime::write(time, &self.dir.join(DEADLINE))?;
        self.signal(0)
    }

    /// Waits until every process of the task has ended and its output is in the logs. It can be
    /// cancelled and called again.
    pub async fn wait(&self) -> Ending {
        while self.receive().await {}
        let path = self.dir.join(RECORD);
        unblock(move || {
            let mut record = Record::read(&path).unwrap_or_default();
            if record.ending.is_none() {
                // Only the lock proves that the supervisor is gone.
                let _ = File::open(&path).and_then(|file| file.lock_shared());
                record = Record::read(&path).unwrap_or_default();
            }
            record.ending.unwrap_or_else(|| {
                if record.launching {
                    tree::end_orphans(record.process, &record.mark);
                }
                Ending::Lost
            })
        })
        .await
    }

    /// What the task's processes use, unless it has ended.
    pub async fn usage(&self) -> Option<crate::Usage> {
        let path = self.dir.join(RECORD);
        unblock(move || tree::usage(Record::read(&path).ok()?.process?)).await
    }

    /// Runs another command beside the task.
    pub async fn visit(&self, launch: Launch, terminal: bool) -> io::Result<crate::ExecSession> {
        let first = Record::read(&self.dir.join(RECORD))?.process.filter(|&first| {
            tree::Process::read(first.pid).is_some_and(|found| found.identity == first)
        });
        super::exec_session::start(
            launch,
            first.ok_or_else(|| io::Error::other("the task has ended"))?.pid,
            terminal,
        )
        .await
    }

    /// Waits for a byte from the supervisor, and returns `false` once it has hung up.
    async fn receive(&self) -> bool {
        let Some(connection) = &self.connection else { return false };
        while connection.readable().await.is_ok() {
            match connection.try_read(&mut [0; 8]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return matches!(read, Ok(1..)),
            }
        }
        false
    }
}

fn spawn(
    fork_server: &ForkServer,
    program: PathBuf,
    dir: PathBuf,
    launch: Launch,
) -> Result<Supervised, SupervisorError> {
    let (files, connection) = match prepare(&dir, launch) {
        Ok(prepared) => prepared,
        Err(cause) => return Err(SupervisorError::Folder { dir, cause }),
    };
    fork_server
        .fork(&program, &files)
        .map_err(|cause| SupervisorError::Spawn { program, cause })?;
    Ok(Supervised { dir, connection: Some(connection) })
}

/// Makes the socket and the locked record before the supervisor exists, so that there is no moment
/// in which it runs and cannot be found.
fn prepare(dir: &Path, mut launch: Launch) -> io::Result<(RunFiles, tokio::net::UnixStream)> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let record = File::options().append(true).create_new(true).open(dir.join(RECORD))?;
    record.lock()?;
    launch.env.push((tree::MARK.into(), Record::begin(&record)?.into()));
    launch.deadline_file = std::path::absolute(dir.join(DEADLINE))?;
    if launch.kill_at.is_some() {
        Uptime::write(launch.kill_at, &launch.deadline_file)?;
    }
    // The environment may hold secrets, so it stays off the disk and the command line.
    let mut request = File::from(rustix::fs::memfd_create(c"launch", MemfdFlags::CLOEXEC)?);
    request.write_all(&launch.encode()?)?;
    let listener = with_socket_path(dir, UnixListener::bind)?;
    Ok((RunFiles { listener, record, request }, connect(dir)?))
}

fn find(dir: PathBuf) -> Result<Option<Supervised>, SupervisorError> {
    let path = dir.join(RECORD);
    let failed = |cause| SupervisorError::Folder { dir: dir.clone(), cause };
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(failed)?,
    };
    let alive = match file.try_lock_shared() {
        Ok(()) => false,
        Err(TryLockError::WouldBlock) => true,
        Err(TryLockError::Error(error)) => return Err(failed(error)),
    };
    let record = Record::read(&path).map_err(failed)?;
    if !record.version.is_empty() && record.version != VERSION {
        return Err(SupervisorError::Version { dir, found: record.version });
    }
    if !alive && !record.launching {
        fs::remove_dir_all(&dir).map_err(failed)?;
        return Ok(None);
    }
    let connection = match alive.then(|| connect(&dir)).transpose() {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => None, // It is exiting.
        connected => connected.map_err(failed)?,
    };
    Ok(Some(Supervised { dir, connection }))
}

fn connect(dir: &Path) -> io::Result<tokio::net::UnixStream> {
    let connection = with_socket_path(dir, UnixStream::connect)?;
    connection.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(connection)
}

/// Names the socket through a descriptor of its folder, since a socket's path holds only 108 bytes.
fn with_socket_path<T>(dir: &Path, open: fn(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(dir)?;
    open(format!("/proc/self/fd/{}/socket", dir.as_raw_fd()))
}
