//! Finds and ends the processes of a task.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process};

/// The variable by which a task's processes are recognised once their supervisor is gone.
pub(super) const MARK: &str = "DROVER_RUN";

/// A process id with the start time that tells it from a later use of the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub pid: i32,
    pub start_ticks: u64,
}

pub(super) struct Process {
    pub identity: Identity,
    parent: i32,
    session: i32,
    zombie: bool,
    /// In programs and in the kernel: its own, and then those of the children that it has reaped.
    cpu_ticks: [u64; 4],
    resident_pages: u64,
}

impl Process {
    pub(super) fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        Some(Self {
            zombie: fields.next()? == "Z",
            parent: fields.next()?.parse().ok()?,
            session: fields.nth(1)?.parse().ok()?,
            cpu_ticks: [7, 0, 0, 0].map(|skipped| {
                fields.nth(skipped).and_then(|ticks| ticks.parse().ok()).unwrap_or(0)
            }),
            identity: Identity { pid, start_ticks: fields.nth(4)?.parse().ok()? },
            resident_pages: fields.nth(1)?.parse().ok()?,
        })
    }

    fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?))
    }

    fn usage(&self) -> crate::Usage {
        let time =
            |ticks| Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        crate::Usage {
            memory_bytes: self.resident_pages * rustix::param::page_size() as u64,
            cpu_time: time(self.cpu_ticks.iter().sum()),
            system_time: time(self.cpu_ticks[1] + self.cpu_ticks[3]),
            processes: Default::default(),
        }
    }

    fn has_variable(&self, assignment: &str) -> bool {
        fs::read(format!("/proc/{}/environ", self.identity.pid))
            .is_ok_and(|all| all.split(|&byte| byte == 0).any(|one| one == assignment.as_bytes()))
    }
}

/// Kills every descendant of this process, which must be a subreaper.
///
/// Only its own children are signalled, whose ids cannot be reused before it reaps them. Their
/// children then become its own, however they have detached.
pub(super) fn end_descendants() {
    loop {
        let killed = kill_children(|_| true);
        // With none killed, whatever is left has changed to a user out of our reach.
        if killed == 0 || rustix::process::wait(WaitOptions::empty()).is_err() {
            return;
        }
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
    }
}

/// Kills the children of this process that are `chosen`, and returns how many it could.
pub(super) fn kill_children(chosen: impl Fn(i32) -> bool) -> usize {
    children().into_iter().filter(|&child| chosen(child) && kill(child)).count()
}

fn children() -> Vec<i32> {
    if let Ok(list) = fs::read_to_string("/proc/thread-self/children") {
        return list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
    }
    let own = rustix::process::getpid().as_raw_pid();
    Process::all().filter(|found| found.parent == own).map(|found| found.identity.pid).collect()
}

/// Kills what is left of a task whose supervisor is gone: its first process, those that carry its
/// mark, and all that descend from one of these or share its session. Blocks until they have ended.
pub(super) fn end_orphans(first: Option<Identity>, mark: &str) {
    let assignment = format!("{MARK}={mark}");
    // Not `getsid`: rustix takes its answer for a process id, and in a container it can be 0.
    let own_session = Process::read(rustix::process::getpid().as_raw_pid()).map(|own| own.session);
    let mut known = Vec::from_iter(first);
    loop {
        let living = Process::all().filter(|p| !p.zombie && Some(p.session) != own_session);
        let (mut ours, mut others): (Vec<_>, Vec<_>) =
            living.partition(|p| known.contains(&p.identity) || p.has_variable(&assignment));
        loop {
            let pids: BTreeSet<_> = ours.iter().map(|p| p.identity.pid).collect();
            // Session 0 stands for any session outside this PID namespace.
            let sessions: BTreeSet<_> = ours.iter().map(|p| p.session).filter(|&s| s > 0).collect();
            ours.extend(
                others
                    .extract_if(.., |p| pids.contains(&p.parent) || sessions.contains(&p.session)),
            );
            if ours.len() == pids.len() {
                break;
            }
        }
        known = ours.iter().map(|p| p.identity).filter(|process| kill(process.pid)).collect();
        if known.is_empty() {
            return;
        }
        // They are not our children, so there is nothing to wait on.
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Sums up all that descend from the supervisor of `first`, however they have detached.
pub(super) fn usage(first: Identity) -> Option<crate::Usage> {
    let mut others: Vec<Process> = Process::all().collect();
    let mut parents = vec![others.iter().find(|process| process.identity == first)?.parent];
    let mut all = crate::Usage::default();
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |process| process.parent == parent) {
            let own = child.usage();
            all.memory_bytes += own.memory_bytes;
            all.cpu_time += own.cpu_time;
            all.system_time += own.system_time;
            all.processes.insert(child.identity.pid, own);
            parents.push(child.identity.pid);
        }
    }
    Some(all)
}

fn kill(pid: i32) -> bool {
    Pid::from_raw(pid).is_some_and(|pid| kill_process(pid, Signal::KILL).is_ok())
}
