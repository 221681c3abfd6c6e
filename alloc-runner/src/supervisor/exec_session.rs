//! A further command where a task runs, as `alloc exec` asks for. It ends with its session.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, fstatfs, openat};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

use super::Launch;
use super::confinement::{Confinement, failed};
use crate::blocking::unblock;
use crate::{ExecInput, ExecOutput, ExecSession};

/// How long output is still awaited after the exit, from whatever the command has left behind.
const LAST_OUTPUT: Duration = Duration::from_millis(100);
const DEVPTS_MAGIC: rustix::fs::FsWord = 0x1cd1;

/// Kills the command's process group, unless it has been waited for.
struct ExecProcess(Child);

impl Drop for ExecProcess {
    fn drop(&mut self) {
        let group = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let _may_have_ended = group.map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// With a sandbox in `launch`, the command joins the namespaces of the process `beside`.
pub(super) async fn start(launch: Launch, beside: i32, terminal: bool) -> io::Result<ExecSession> {
    let sandboxed = launch.sandbox.as_ref().map(|_| beside);
    let (own_ends, far_ends) = if terminal { pseudo_terminal(sandboxed)? } else { pipes()? };
    let runtime = tokio::runtime::Handle::current();
    // A thread of its own, since it joins the task's PID namespace for its children.
    let spawning = move || {
        std::thread::spawn(move || spawn(&launch, beside, far_ends, terminal, &runtime)).join()
    };
    let mut process =
        unblock(spawning).await.map_err(|_| io::Error::other("cannot start a thread"))??;
    let [input, stdout, stderr] = own_ends
        .map(|end| end.inspect(|end| rustix::io::ioctl_fionbio(end, true).unwrap_or_default()));
    let input = input.map(pipe::Sender::from_owned_fd_unchecked).transpose()?;
    let [stdout, stderr] = [stdout, stderr]
        .map(|end| end.and_then(|end| pipe::Receiver::from_owned_fd_unchecked(end).ok()));
    Ok(ExecSession::start(move |typed, shown| async move {
        let (ended, is_over) = tokio::sync::watch::channel(false);
        let running = async {
            let status = tokio::select! {
                status = process.0.wait() => status,
                never = feed(typed, input, terminal) => match never {},
            };
            ended.send_replace(true);
            status.map_or(-1, |status| {
                status.code().unwrap_or_else(|| {
                    128 + std::os::unix::process::ExitStatusExt::signal(&status).unwrap_or(0)
                })
            })
        };
        tokio::join!(
            running,
            copy(stdout, ExecOutput::Stdout, &shown, is_over.clone()),
            copy(stderr, ExecOutput::Stderr, &shown, is_over)
        )
        .0
    }))
}

type Ends = ([Option<OwnedFd>; 3], [OwnedFd; 3]);

fn pipes() -> io::Result<Ends> {
    let input = io::pipe()?;
    let stdout = io::pipe()?;
    let stderr = io::pipe()?;
    Ok((
        [Some(input.1.into()), Some(stdout.0.into()), Some(stderr.0.into())],
        [input.0.into(), stdout.1.into(), stderr.1.into()],
    ))
}

/// The `/dev/pts` of a process, unless a volume or a link has taken its place.
fn terminals_of(process: i32) -> Option<OwnedFd> {
    // A link of the task's would be followed from the agent's root.
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let devices = rustix::fs::open(format!("/proc/{process}/root/dev"), flags, Mode::empty());
    let terminals = openat(devices.ok()?, "pts", flags, Mode::empty()).ok()?;
    (fstatfs(&terminals).ok()?.f_type == DEVPTS_MAGIC).then_some(terminals)
}

/// It is made in the sandbox of the process `sandboxed`, as only then does it have a name there.
fn pseudo_terminal(sandboxed: Option<i32>) -> io::Result<Ends> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let own = match sandboxed.and_then(terminals_of) {
        Some(terminals) => openat(terminals, "ptmx", flags.into(), Mode::empty())?,
        None => openpt(flags)?,
    };
    unlockpt(&own)?;
    let far = ioctl_tiocgptpeer(&own, flags)?;
    Ok(([Some(own.try_clone()?), Some(own), None], [far.try_clone()?, far.try_clone()?, far]))
}

fn spawn(
    launch: &Launch,
    beside: i32,
    ends: [OwnedFd; 3],
    terminal: bool,
    runtime: &tokio::runtime::Handle,
) -> io::Result<ExecProcess> {
    let _entered = runtime.enter();
    let mut namespaces = Vec::new();
    if launch.sandbox.is_some() {
        let open = |kind: &str| File::open(format!("/proc/{beside}/ns/{kind}"));
        rustix::thread::move_into_link_name_space(open("pid")?.as_fd(), None)?;
        namespaces = vec![open("ipc")?, open("uts")?, open("cgroup")?, open("mnt")?];
    }
    let confinement = Confinement::prepare(launch, namespaces)?;
    let work_dir = std::ffi::CString::new(launch.work_dir.as_os_str().as_encoded_bytes())?;
    if let Some(account) = &launch.account {
        ends.iter().try_for_each(|end| std::os::unix::fs::fchown(end, Some(account.uid), None))?;
    }
    let [stdin, stdout, stderr] = ends.map(Stdio::from);
    let mut command = Command::new(&launch.command);
    command
        .args(&launch.args)
        .env_clear()
        .envs(launch.env.iter().map(|(name, value)| (name, value)))
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr);
    let enter = move || {
        confinement.join()?;
        if terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        confinement.descend()?;
        Ok(rustix::process::chdir(&work_dir)?)
    };
    // SAFETY: `enter` makes only system calls, with what was prepared before the fork.
    unsafe { command.pre_exec(enter) };
    command.spawn().map(ExecProcess).map_err(|error| failed("run", &launch.command, error))
}

async fn feed(
    mut typed: mpsc::Receiver<ExecInput>,
    mut input: Option<pipe::Sender>,
    terminal: bool,
) -> std::convert::Infallible {
    while let Some((next, open)) = typed.recv().await.zip(input.as_mut()) {
        let _may_have_ended = match next {
            ExecInput::Data(bytes) => open.write_all(&bytes).await,
            ExecInput::End if terminal => open.write_all(b"\x04").await,
            ExecInput::End => break,
            ExecInput::Resize { rows, columns } => tcsetwinsize(
                open,
                Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
            )
            .map_err(Into::into),
        };
    }
    drop((input, typed));
    std::future::pending().await
}

async fn copy(
    from: Option<pipe::Receiver>,
    wrap: fn(Vec<u8>) -> ExecOutput,
    shown: &mpsc::Sender<ExecOutput>,
    mut is_over: tokio::sync::watch::Receiver<bool>,
) {
    let Some(mut from) = from else { return };
    loop {
        let mut bytes = Vec::with_capacity(32 << 10);
        let quiet = async {
            let _never_closed = is_over.wait_for(|is_over| *is_over).await.map(drop);
            tokio::time::sleep(LAST_OUTPUT).await;
        };
        tokio::select! {
            read = from.read_buf(&mut bytes) => if !matches!(read, Ok(1..)) || shown.send(wrap(bytes)).await.is_err() { return },
            () = quiet => return,
        }
    }
}
