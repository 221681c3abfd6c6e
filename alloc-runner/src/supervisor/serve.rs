//! The supervisor process: one thread, asleep in `poll`.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::WaitOptions;
use rustix::thread::UnshareFlags;

use super::confinement::{Confinement, failed};
use super::fork_server::RunFiles;
use super::record::{Ending, Record};
use super::rotation::RotatingLog;
use super::tree::{self, Process};
use super::{Launch, sandbox};
use crate::Uptime;

/// The capacity of a pipe, so that one read empties it.
const BUFFER_BYTES: usize = 64 * 1024;
/// Bounds the last reads of a pipe, which a process out of our reach could fill forever.
const LAST_READS: usize = 64;

pub(super) fn main(RunFiles { listener, record, request }: RunFiles) -> i32 {
    let (ending, _agents) = match Task::start(&record, &request) {
        Ok(task) => task.watch(&listener),
        Err(error) => (Ending::NotStarted(error.to_string()), Vec::new()),
    };
    // The agents' connections close only after this, which is their cue to read it.
    i32::from(Record::ended(&record, &ending).is_err())
}

struct Task {
    pid: i32,
    child_signals: File,
    outputs: Vec<Output>,
    deadline_file: PathBuf,
    deadline: Option<Uptime>,
}

struct Output {
    pipe: PipeReader,
    log: RotatingLog,
}

impl Task {
    fn start(record: &File, mut request: &File) -> io::Result<Self> {
        let child_signals = stand_alone()?;
        let mut bytes = Vec::new();
        request.rewind()?;
        request.read_to_end(&mut bytes)?;
        request.set_len(0)?;
        let launch = Launch::decode(&bytes).ok_or_else(|| io::Error::other("malformed request"))?;

        launch.open_files.map_or(Ok(()), super::open_files::lower_to)?;
        let mut outputs = Vec::new();
        let mut capture = |stream| -> io::Result<Stdio> {
            let Some(logs) = &launch.logs else { return Ok(Stdio::null()) };
            let log = RotatingLog::open(logs, stream).map_err(|error| {
                io::Error::other(format!("cannot write logs in {}: {error}", logs.dir.display()))
            })?;
            let (pipe, writer) = io::pipe()?;
            rustix::io::ioctl_fionbio(&pipe, true)?;
            // So that the task can open `/dev/stdout`.
            std::os::unix::fs::fchown(
                &writer,
                launch.account.as_ref().map(|account| account.uid),
                None,
            )?;
            outputs.push(Output { pipe, log });
            Ok(writer.into())
        };
        let mut command = command(&launch, request.try_clone()?)?;
        command.stdin(Stdio::null()).stdout(capture("stdout")?).stderr(capture("stderr")?);

        Record::launching(record)?;
        let child = command.spawn().map_err(|error| {
            let words = request
                .rewind()
                .and_then(|()| io::read_to_string(request))
                .ok()
                .filter(|words| !words.is_empty());
            words.map_or_else(|| failed("run", &launch.command, error), io::Error::other)
        })?;
        let pid = child.id().cast_signed();
        if let Some(process) = Process::read(pid) {
            // The task runs now, and must be supervised even if the disk is full.
            let _ = Record::started(record, process.identity);
        }
        Ok(Self {
            pid,
            child_signals,
            outputs,
            deadline_file: launch.deadline_file,
            deadline: None,
        })
    }

    fn watch(mut self, listener: &UnixListener) -> (Ending, Vec<UnixStream>) {
        let mut agents: Vec<UnixStream> = Vec::new();
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        self.read_deadline();
        let ending = loop {
            let nap = self.keep_deadline();
            let sources = [self.child_signals.as_fd(), listener.as_fd()]
                .into_iter()
                .chain(self.outputs.iter().map(|output| output.pipe.as_fd()))
                .chain(agents.iter().map(AsFd::as_fd));
            let mut polled: Vec<_> =
                sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            if poll(&mut polled, nap.as_ref()).is_err() {
                continue;
            }
            let ready: Vec<_> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();
            let mut ready = ready.into_iter();
            let mut next_is_ready = || ready.next() == Some(true);
            let child_changed = next_is_ready();
            let agent_waits = next_is_ready();

            self.outputs.retain_mut(|output| !next_is_ready() || output.copy(&mut buffer) != Ok(0));
            agents.retain(|agent| !next_is_ready() || self.pass_signal_on(agent));
            if agent_waits && let Ok((agent, _)) = listener.accept() {
                let _ = rustix::net::send(&agent, b"\n", rustix::net::SendFlags::NOSIGNAL);
                agents.push(agent);
            }
            if child_changed && let Some(ending) = self.reap() {
                break ending;
            }
        };
        tree::end_descendants();
        for output in &mut self.outputs {
            for _ in 0..LAST_READS {
                if !matches!(output.copy(&mut buffer), Ok(1..)) {
                    break;
                }
            }
        }
        (ending, agents)
    }

    /// Returns whether the agent is still there.
    fn pass_signal_on(&mut self, mut agent: &UnixStream) -> bool {
        let mut signal = [0];
        let received = agent.read_exact(&mut signal).is_ok();
        match signal {
            _ if !received => {}
            [0] => self.read_deadline(),
            [number] => self.signal(number.into()),
        }
        received
    }

    fn signal(&self, number: i32) {
        // SAFETY: `kill` takes no pointer. The child is not reaped, so the id is still its own.
        unsafe { libc::kill(self.pid, number) };
    }

    fn read_deadline(&mut self) {
        let read = File::open(&self.deadline_file).and_then(|file| Uptime::read(&file));
        self.deadline = read.unwrap_or(self.deadline);
    }

    /// Kills the task if its deadline has come, and else returns how long to sleep at most.
    fn keep_deadline(&mut self) -> Option<Timespec> {
        if self.deadline?.left().is_zero() {
            self.read_deadline();
        }
        let nap = self.deadline?.nap();
        if nap.is_zero() {
            self.signal(libc::SIGKILL);
            self.deadline = None;
        }
        nap.try_into().ok()
    }

    fn reap(&mut self) -> Option<Ending> {
        let _ = self.child_signals.read(&mut [0; size_of::<libc::signalfd_siginfo>()]);
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if pid.as_raw_pid() == self.pid {
                let signaled = status.terminating_signal().map(Ending::Signaled);
                return signaled.or(status.exit_status().map(Ending::Exited));
            }
        }
        None
    }
}

impl Output {
    fn copy(&mut self, buffer: &mut Vec<u8>) -> rustix::io::Result<usize> {
        buffer.clear();
        let length = rustix::io::read(&self.pipe, spare_capacity(buffer))?;
        // A full disk costs log lines, not the task.
        let _ = self.log.write(buffer);
        Ok(length)
    }
}

/// Takes a session of its own, and adopts orphans.
fn stand_alone() -> io::Result<File> {
    rustix::process::setsid()?;
    rustix::thread::set_name(c"drover-task")?;
    adopt_orphans()
}

/// Becomes a subreaper and blocks all signals, so that one meant for the agent does no harm.
/// Returns a file that is readable when a child has ended.
pub(super) fn adopt_orphans() -> io::Result<File> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let mut set = MaybeUninit::uninit();
    // SAFETY: `set` is initialised before each use, and a new descriptor has no other owner.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), std::ptr::null_mut());
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        match libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(File::from_raw_fd(fd)),
        }
    }
}

/// A failure before the program runs comes back as a bare number, so its words go into `report`.
fn command(launch: &Launch, report: File) -> io::Result<Command> {
    let mut command = Command::new(&launch.command);
    command
        .args(&launch.args)
        .env_clear()
        .envs(launch.env.iter().map(|(name, value)| (name, value)));
    let confinement = Confinement::prepare(launch, Vec::new())?;
    let sandbox = launch.sandbox.clone();
    let work_dir = launch.work_dir.clone();
    let cgroups = launch.cgroups.clone();
    if sandbox.as_ref().is_some_and(|sandbox| !sandbox.shares_pids) {
        sandbox::unshare(UnshareFlags::NEWPID)?;
    }
    let enter = move || {
        confinement.join()?;
        sandbox.as_ref().map_or(Ok(()), |sandbox| sandbox::enter(sandbox, &cgroups))?;
        std::env::set_current_dir(&work_dir)
            .map_err(|error| failed("work in", &work_dir, error))?;
        confinement.descend()
    };
    // SAFETY: this process has one thread, so no lock is held across the fork.
    unsafe {
        command.pre_exec(move || {
            enter().inspect_err(|error| {
                report.write_all_at(error.to_string().as_bytes(), 0).unwrap_or_default()
            })
        })
    };
    Ok(command)
}
