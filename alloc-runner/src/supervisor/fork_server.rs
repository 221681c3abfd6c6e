//! The small process that every supervisor is forked from, and the agent's link to it.
//!
//! A position-independent program relocates its tables when it starts, which gives each process
//! hundreds of kilobytes of its own. Forks of one process share them instead.
//!
//! It starts with an empty environment and never reads a request, so a supervisor holds nothing of
//! the agent's or of another task's. It ends once the agent and all its supervisors have.
//!
//! It is a subreaper. So when a supervisor is killed, every process of its task becomes the
//! server's child, however it has detached, and the server kills it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::WaitOptions;
use rustix::stdio::{dup2_stdin, stdin, stdout};

use super::record::{Ending, Record};
use super::{PROGRAM_NAME, serve, tree};

/// How supervisors are asked for. It is the server's one argument.
const PROTOCOL: &str = "2";
/// Those of [`RunFiles`], and a pipe for the reply.
const DESCRIPTORS: usize = 4;

/// What a supervisor is given.
pub(super) struct RunFiles {
    pub listener: UnixListener,
    /// Locked already.
    pub record: File,
    /// The encoded [`Launch`](super::Launch).
    pub request: File,
}

/// The agent's end. The process starts with the first task, and again whenever it is found dead.
#[derive(Debug, Default)]
pub(super) struct ForkServer(Mutex<Option<Arc<OwnedFd>>>);

impl ForkServer {
    /// Returns once a supervisor has the files. After an error none has. This blocks.
    pub(super) fn fork(&self, program: &Path, files: &RunFiles) -> io::Result<()> {
        let mut dead = None;
        for _attempt in 0..2 {
            let socket = self.socket(program, dead.as_ref())?;
            match request(&socket, files) {
                Err(error) if is_hang_up(&error) => dead = Some(socket),
                done => return done,
            }
        }
        Err(io::Error::other("it ended without an answer; is it of the same release as the agent?"))
    }

    fn socket(&self, program: &Path, dead: Option<&Arc<OwnedFd>>) -> io::Result<Arc<OwnedFd>> {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &*current {
            // Another caller may have replaced the dead one already.
            Some(socket) if dead.is_none_or(|dead| !Arc::ptr_eq(dead, socket)) => {
                Ok(Arc::clone(socket))
            }
            _ => Ok(Arc::clone(current.insert(Arc::new(spawn(program)?)))),
        }
    }
}

fn spawn(program: &Path) -> io::Result<OwnedFd> {
    let (own, far) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let mut command = tokio::process::Command::new(program);
    command.arg0(PROGRAM_NAME).arg(PROTOCOL).env_clear();
    // tokio reaps a child that is dropped.
    command.stdin(far).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(own)
}

/// The reply is the number of an error, or 0 from the supervisor before it does anything else. So
/// without a reply no task was started, and asking again cannot start one twice.
fn request(socket: &OwnedFd, files: &RunFiles) -> io::Result<()> {
    let (mut reply, reply_writer) = io::pipe()?;
    let RunFiles { listener, record, request } = files;
    send(socket, [listener.as_fd(), record.as_fd(), request.as_fd(), reply_writer.as_fd()])?;
    drop(reply_writer);
    let mut number = [0; size_of::<i32>()];
    reply.read_exact(&mut number)?;
    match i32::from_ne_bytes(number) {
        0 => Ok(()),
        number => Err(io::Error::from_raw_os_error(number)),
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof
    )
}

fn send(socket: &OwnedFd, descriptors: [BorrowedFd<'_>; DESCRIPTORS]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let data = [IoSlice::new(b"\n")];
    retry_on_intr(|| rustix::net::sendmsg(socket, &data, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// The next request's descriptors, or `None` once the agent has gone.
fn receive() -> Option<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    let mut data = [IoSliceMut::new(&mut byte)];
    let receiving =
        || rustix::net::recvmsg(stdin(), &mut data, &mut control, RecvFlags::CMSG_CLOEXEC);
    retry_on_intr(receiving).ok().filter(|message| message.bytes > 0)?;
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => Some(descriptors.collect()),
        _ => Some(Vec::new()),
    }
}

/// The server, whose standard input is the socket. It returns an exit code, in each supervisor too.
pub(super) fn main(protocol: &OsStr) -> i32 {
    if protocol != PROTOCOL {
        return refuse(protocol);
    }
    let Ok(child_signals) = stand_alone() else { return 1 };
    let mut children = Children::default();
    loop {
        let mut polled =
            [stdin(), child_signals.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        if poll(&mut polled, None).is_err() {
            continue;
        }
        let [is_asked, has_child_ended] = polled.map(|fd| !fd.revents().is_empty());
        if has_child_ended {
            children.reap(&child_signals);
        }
        if !is_asked {
            continue;
        }
        let Some(descriptors) = receive() else { break };
        let Ok([listener, record, request, reply]) = <[_; DESCRIPTORS]>::try_from(descriptors)
        else {
            continue;
        };
        // SAFETY: this process has one thread, so the child finds no lock held.
        match unsafe { libc::fork() } {
            -1 => answer(reply, io::Error::last_os_error().raw_os_error().unwrap_or(libc::EAGAIN)),
            0 => {
                // A supervisor that kept the socket would hide the server's death from the agent.
                if let Err(error) = dup2_stdin(stdout()) {
                    answer(reply, error.raw_os_error());
                    return 1;
                }
                answer(reply, 0);
                drop(child_signals);
                return serve::main(RunFiles {
                    listener: listener.into(),
                    record: record.into(),
                    request: request.into(),
                });
            }
            supervisor => drop(children.supervisors.insert(supervisor)),
        }
    }
    // An agent that is still there must find the socket closed, and start another server.
    let _is_never_read_again = dup2_stdin(stdout());
    while !children.supervisors.is_empty() || children.is_killing {
        let _woken_either_way = poll(&mut [PollFd::new(&child_signals, PollFlags::IN)], None);
        children.reap(&child_signals);
    }
    0
}

#[derive(Default)]
struct Children {
    supervisors: BTreeSet<i32>,
    /// Whether any other child has been killed and is not yet reaped. Its own children come next.
    is_killing: bool,
}

impl Children {
    fn reap(&mut self, mut child_signals: &File) {
        let _ = child_signals.read(&mut [0; size_of::<libc::signalfd_siginfo>()]);
        let mut may_have_orphans = false;
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let is_supervisor = self.supervisors.remove(&pid.as_raw_pid());
            may_have_orphans |= !is_supervisor || status.exit_status() != Some(0);
        }
        if may_have_orphans {
            self.is_killing = tree::kill_children(|pid| !self.supervisors.contains(&pid)) > 0;
        }
    }
}

fn answer(reply: OwnedFd, number: i32) {
    let _agent_may_have_died = rustix::io::write(reply, &number.to_ne_bytes());
}

/// Leaves the agent's session, folder and inherited descriptors, and adopts orphans.
fn stand_alone() -> io::Result<File> {
    rustix::process::setsid()?;
    rustix::process::chdir(c"/")?;
    rustix::thread::set_name(c"drover-fork")?;
    // SAFETY: nothing in this new process owns a descriptor above 2.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) };
    serve::adopt_orphans()
}

/// An agent of protocol 1 passes the run's record as the standard output, and shows this reason.
fn refuse(protocol: &OsStr) -> i32 {
    let reason = format!(
        "the supervisor speaks protocol {PROTOCOL} and the agent {}; use one release for both",
        protocol.display()
    );
    if let Ok(record) = stdout().try_clone_to_owned() {
        let _nobody_else_to_tell = Record::ended(&record.into(), &Ending::NotStarted(reason));
    }
    1
}
