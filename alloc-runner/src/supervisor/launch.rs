//! What a supervisor is asked to run, and how that travels to it.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::{Account, Uptime};

/// A command to run under a supervisor.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Launch {
    /// The program. A bare name is looked up in the `PATH` of `env`.
    pub command: PathBuf,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// Its whole environment.
    pub env: Vec<(OsString, OsString)>,
    /// The folder that it starts in.
    pub work_dir: PathBuf,
    /// The account to run as; `None` for the agent's.
    pub account: Option<Account>,
    /// The processors that it is confined to; empty for all.
    pub processors: Vec<usize>,
    /// Where its output goes. Without this it is discarded.
    pub logs: Option<LogFiles>,
    /// The file of the network namespace that it joins.
    pub network: Option<PathBuf>,
    /// The folders of the cgroups that it joins.
    pub cgroups: Vec<PathBuf>,
    /// The sandbox that isolates the command from the node. This needs root.
    pub sandbox: Option<Sandbox>,
    /// How many files it may open; by default as many as the agent was started with.
    pub open_files: Option<u64>,
    /// When it is killed, unless [`Supervised::kill_at`](super::Supervised::kill_at) moves that.
    pub kill_at: Option<Uptime>,
    /// Where the supervisor finds that time.
    pub(crate) deadline_file: PathBuf,
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch")
            .field("command", &self.command)
            .field("work_dir", &self.work_dir)
            .finish_non_exhaustive()
    }
}

/// A root folder, mounts and namespaces of a task's own.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sandbox {
    /// The folder that becomes `/`. It also gets a `/dev`, a `/proc` and a `/sys`.
    pub root: PathBuf,
    /// What is mounted there, in order.
    pub mounts: Vec<Mount>,
    /// Folders of the node, as paths without links, that appear empty inside an underlay mount.
    pub hidden: Vec<PathBuf>,
    /// Whether it sees the node's processes.
    pub shares_pids: bool,
    /// Whether it uses the node's IPC namespace.
    pub shares_ipc: bool,
    /// Its host name; empty for the node's.
    pub hostname: String,
    /// The only capabilities that it has or can get, a bit for each.
    pub capabilities: u64,
    /// The node's devices that it finds in `/dev`, beside the usual ones.
    pub devices: Vec<PathBuf>,
    /// The device files that it has been given: each one's path on the node, with no link in it,
    /// and its path in the task.
    pub own_devices: Vec<(PathBuf, PathBuf)>,
    /// Whether it goes without the seccomp filter.
    pub skips_seccomp: bool,
}

/// A path of the node that a task sees.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mount {
    /// The path on the node, with no link in it.
    pub source: PathBuf,
    /// The path in the task.
    pub target: PathBuf,
    /// Whether the task only reads it.
    pub read_only: bool,
    /// Whether mounts that the node later makes below `source` propagate into the task.
    pub follows_node: bool,
    /// Whether the task's own files at `target` are overlaid on this mount, making it read-only.
    pub is_underlay: bool,
}

impl Mount {
    /// Shows `source` at `target`.
    pub fn new(source: impl Into<PathBuf>, target: impl Into<PathBuf>, read_only: bool) -> Self {
        Self { source: source.into(), target: target.into(), read_only, ..Self::default() }
    }
}

/// The rotating files `TASK.stdout.N` and `TASK.stderr.N`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LogFiles {
    /// The folder that holds them.
    pub dir: PathBuf,
    /// The first part of their names.
    pub task: String,
    /// How many files to keep for each stream.
    pub max_files: u64,
    /// The size that no file exceeds.
    pub max_file_bytes: u64,
}

impl Launch {
    /// Runs `command` in `work_dir` with no arguments and an empty environment.
    pub fn new(command: impl Into<PathBuf>, work_dir: impl Into<PathBuf>) -> Self {
        Self { command: command.into(), work_dir: work_dir.into(), ..Self::default() }
    }

    /// Writes each value as a tag letter, its bytes and a NUL. Unlike a serde format, this touches
    /// next to none of a large binary's pages.
    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut put = |tag: u8, value: &dyn AsRef<OsStr>| {
            let value = value.as_ref().as_bytes();
            if value.contains(&0) {
                return Err(io::Error::other("an argument or a variable contains a NUL byte"));
            }
            bytes.push(tag);
            bytes.extend_from_slice(value);
            bytes.push(0);
            Ok(())
        };
        put(b'c', &self.command)?;
        put(b'w', &self.work_dir)?;
        put(b'E', &self.deadline_file)?;
        for argument in &self.args {
            put(b'a', argument)?;
        }
        for (name, value) in &self.env {
            put(b'n', name)?;
            put(b'v', value)?;
        }
        if let Some(account) = &self.account {
            put(b'u', &account.uid.to_string())?;
            put(b'g', &account.gid.to_string())?;
            for group in &account.groups {
                put(b'G', &group.to_string())?;
            }
        }
        for processor in &self.processors {
            put(b'p', &processor.to_string())?;
        }
        if let Some(limit) = self.open_files.or_else(super::open_files::of_tasks) {
            put(b'L', &limit.to_string())?;
        }
        if let Some(logs) = &self.logs {
            put(b'd', &logs.dir)?;
            put(b't', &logs.task)?;
            put(b'f', &logs.max_files.to_string())?;
            put(b's', &logs.max_file_bytes.to_string())?;
        }
        for (tag, path) in self
            .network
            .iter()
            .map(|path| (b'N', path))
            .chain(self.cgroups.iter().map(|path| (b'C', path)))
        {
            put(tag, path)?;
        }
        if let Some(sandbox) = &self.sandbox {
            put(b'R', &sandbox.root)?;
            put(b'S', &switches([sandbox.shares_pids, sandbox.shares_ipc, sandbox.skips_seccomp]))?;
            put(b'H', &sandbox.hostname)?;
            put(b'K', &sandbox.capabilities.to_string())?;
            for device in &sandbox.devices {
                put(b'D', device)?;
            }
            for (source, target) in &sandbox.own_devices {
                put(b'Y', source)?;
                put(b'Z', target)?;
            }
            for folder in &sandbox.hidden {
                put(b'X', folder)?;
            }
            for mount in &sandbox.mounts {
                put(b'M', &mount.source)?;
                put(b'T', &mount.target)?;
                put(b'O', &switches([mount.read_only, mount.follows_node, mount.is_underlay]))?;
            }
        }
        Ok(bytes)
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut launch = Self::default();
        for field in bytes.strip_suffix(&[0])?.split(|&byte| byte == 0) {
            let (tag, value) = field.split_first()?;
            let value = OsStr::from_bytes(value);
            match tag {
                b'c' => launch.command = value.into(),
                b'w' => launch.work_dir = value.into(),
                b'E' => launch.deadline_file = value.into(),
                b'a' => launch.args.push(value.into()),
                b'n' => launch.env.push((value.into(), OsString::new())),
                b'v' => launch.env.last_mut()?.1 = value.into(),
                b'u' => launch.account.get_or_insert_default().uid = number(value)?,
                b'g' => launch.account.as_mut()?.gid = number(value)?,
                b'G' => launch.account.as_mut()?.groups.push(number(value)?),
                b'L' => launch.open_files = Some(number(value)?),
                b'p' => launch.processors.push(number(value)?),
                b'd' => launch.logs.get_or_insert_default().dir = value.into(),
                b't' => launch.logs.as_mut()?.task = value.to_str()?.into(),
                b'f' => launch.logs.as_mut()?.max_files = number(value)?,
                b's' => launch.logs.as_mut()?.max_file_bytes = number(value)?,
                b'N' => launch.network = Some(value.into()),
                b'C' => launch.cgroups.push(value.into()),
                b'R' => launch.sandbox.get_or_insert_default().root = value.into(),
                b'S' => {
                    let sandbox = launch.sandbox.as_mut()?;
                    [sandbox.shares_pids, sandbox.shares_ipc, sandbox.skips_seccomp] =
                        read_switches(value)?;
                }
                b'H' => launch.sandbox.as_mut()?.hostname = value.to_str()?.into(),
                b'K' => launch.sandbox.as_mut()?.capabilities = number(value)?,
                b'D' => launch.sandbox.as_mut()?.devices.push(value.into()),
                b'Y' => launch.sandbox.as_mut()?.own_devices.push((value.into(), PathBuf::new())),
                b'Z' => launch.sandbox.as_mut()?.own_devices.last_mut()?.1 = value.into(),
                b'X' => launch.sandbox.as_mut()?.hidden.push(value.into()),
                b'M' => launch.sandbox.as_mut()?.mounts.push(Mount::new(value, "", false)),
                b'T' => launch.sandbox.as_mut()?.mounts.last_mut()?.target = value.into(),
                b'O' => {
                    let mount = launch.sandbox.as_mut()?.mounts.last_mut()?;
                    [mount.read_only, mount.follows_node, mount.is_underlay] =
                        read_switches(value)?;
                }
                _ => return None,
            }
        }
        Some(launch)
    }
}

fn number<T: std::str::FromStr>(text: &OsStr) -> Option<T> {
    text.to_str()?.parse().ok()
}

fn switches<const N: usize>(all: [bool; N]) -> String {
    all.iter().map(|&is_on| if is_on { '1' } else { '0' }).collect()
}

fn read_switches<const N: usize>(text: &OsStr) -> Option<[bool; N]> {
    Some(<[u8; N]>::try_from(text.as_bytes()).ok()?.map(|digit| digit == b'1'))
}
