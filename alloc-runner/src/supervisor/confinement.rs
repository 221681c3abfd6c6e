//! What a new process does to itself before it runs a task's program.
//!
//! All that needs memory or a path is prepared first, so the rest is safe after a fork of many threads.

use std::fs::File;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, CpuSet};

use super::Launch;
use super::seccomp::Filter;

pub(super) struct Confinement {
    cgroups: Vec<File>,
    namespaces: Vec<File>,
    processors: CpuSet,
    account: Option<(Uid, Gid, Vec<Gid>)>,
    capabilities: Option<CapabilitySet>,
    filter: Option<Filter>,
}

pub(super) fn failed(step: &str, path: &Path, cause: impl Into<io::Error>) -> io::Error {
    let cause = cause.into();
    io::Error::new(cause.kind(), format!("cannot {step} {}: {cause}", path.display()))
}

/// The file by which a process with one thread joins `cgroup`.
fn open_members(cgroup: &Path) -> io::Result<File> {
    let open = |name| File::options().write(true).open(cgroup.join(name));
    // Version 1 can move just the caller's thread, and then does not wait for a lock on all
    // processes, which takes many milliseconds.
    open("tasks")
        .or_else(|_| open("cgroup.procs"))
        .map_err(|error| failed("join the cgroup", cgroup, error))
}

/// An agent is often shielded from the kernel's killer, and a task that inherited that could not be
/// killed for its memory. Set by root, the score is also the lowest that the task can choose.
fn reset_oom_score() -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let score = rustix::fs::open(c"/proc/self/oom_score_adj", flags, Mode::empty());
    match score.and_then(|score| rustix::io::write(score, b"0")) {
        // The agent's is higher, and it may not lower it.
        Ok(_) | Err(rustix::io::Errno::ACCESS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

impl Confinement {
    /// It will also join `namespaces`, after the launch's network.
    pub(super) fn prepare(launch: &Launch, namespaces: Vec<File>) -> io::Result<Self> {
        let cgroups = launch.cgroups.iter().map(|path| open_members(path));
        let network = launch
            .network
            .iter()
            .map(|path| File::open(path).map_err(|error| failed("join the network", path, error)));
        let mut processors = CpuSet::new();
        launch
            .processors
            .iter()
            .filter(|&&number| number < CpuSet::MAX_CPU)
            .for_each(|&number| processors.set(number));
        let sandbox = launch.sandbox.as_ref();
        let capabilities =
            sandbox.map(|sandbox| CapabilitySet::from_bits_retain(sandbox.capabilities));
        let is_filtered = sandbox.is_some_and(|sandbox| !sandbox.skips_seccomp);
        Ok(Self {
            cgroups: cgroups.collect::<io::Result<_>>()?,
            namespaces: network.chain(namespaces.into_iter().map(Ok)).collect::<io::Result<_>>()?,
            processors,
            account: launch.account.as_ref().map(|account| {
                (
                    Uid::from_raw(account.uid),
                    Gid::from_raw(account.gid),
                    account.groups.iter().map(|&gid| Gid::from_raw(gid)).collect(),
                )
            }),
            capabilities,
            filter: capabilities.filter(|_| is_filtered).map(Filter::for_task_with).transpose()?,
        })
    }

    /// The part that still needs the agent's rights afterwards.
    pub(super) fn join(&self) -> io::Result<()> {
        rustix::process::setsid()?;
        reset_oom_score()?;
        let inherited = thread::sched_getaffinity(None);
        self.cgroups.iter().try_for_each(|mut members| members.write_all(b"0"))?;
        self.namespaces
            .iter()
            .try_for_each(|file| thread::move_into_link_name_space(file.as_fd(), None))?;
        if self.processors.count() > 0 {
            thread::sched_setaffinity(None, &self.processors)?;
        } else if let Ok(inherited) = inherited
            && thread::sched_getaffinity(None) != Ok(inherited)
        {
            // Before Linux 6.2, joining a cpuset gives a process all of that set's processors.
            let _may_share_none = thread::sched_setaffinity(None, &inherited);
        }
        Ok(())
    }

    /// Gives those rights up.
    pub(super) fn descend(&self) -> io::Result<()> {
        let each = || (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
        if let Some(kept) = self.capabilities {
            for dropped in each().filter(|&one| !kept.contains(one)) {
                match thread::remove_capability_from_bounding_set(dropped) {
                    // This kernel has no capability of that number.
                    Ok(()) | Err(rustix::io::Errno::INVAL) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            thread::set_keep_capabilities(true)?;
            thread::set_no_new_privs(true)?;
        }
        if let Some((uid, gid, groups)) = &self.account {
            thread::set_thread_groups(groups)?;
            thread::set_thread_gid(*gid)?;
            thread::set_thread_uid(*uid)?;
            // Until it runs its program it may hold the agent's memory, which that user must not read.
            rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        }
        if let Some(kept) = self.capabilities {
            let kept = kept & thread::capabilities(None)?.permitted;
            thread::set_capabilities(
                None,
                CapabilitySets { effective: kept, permitted: kept, inheritable: kept },
            )?;
            each()
                .filter(|&one| kept.contains(one))
                .try_for_each(|one| thread::configure_capability_in_ambient_set(one, true))?;
        }
        let mut none = MaybeUninit::uninit();
        // SAFETY: `none` is initialised before it is read, and no handler is installed.
        unsafe {
            // An agent under `nohup` ignores signals that its tasks must not.
            for signal in 1..32 {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::sigemptyset(none.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
        }
        self.filter.as_ref().map_or(Ok(()), Filter::apply)
    }
}
