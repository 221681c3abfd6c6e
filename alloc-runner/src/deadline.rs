//! When an allocation's tasks end unless the node hears from its servers, and the clock for that.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// Sleeping does not count the time that a machine is suspended, so nobody sleeps longer than this.
const LONGEST_NAP: Duration = Duration::from_secs(1);

/// A time since the machine started. It never steps, goes on during a suspend, and is the same in
/// every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uptime(u64);

impl Uptime {
    /// The current uptime.
    pub fn now() -> Self {
        // SAFETY: all zeros are a valid `timespec`, which the call only writes to.
        let time = unsafe {
            let mut time: libc::timespec = std::mem::zeroed();
            libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time);
            time
        };
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    fn of(instant: Instant) -> Self {
        let Self(now) = Self::now();
        let left = instant.saturating_duration_since(Instant::now()).as_nanos();
        Self(now.saturating_add(left.try_into().unwrap_or(u64::MAX)))
    }

    /// The time left until this uptime; zero once it has been reached.
    pub fn left(self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(Self::now().0))
    }

    /// How long to sleep before looking at the clock again.
    pub(crate) fn nap(self) -> Duration {
        self.left().min(LONGEST_NAP)
    }

    /// Makes `path` hold `time` for another process, in place, which a full disk allows.
    pub(crate) fn write(time: Option<Self>, path: &Path) -> io::Result<File> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path)?;
        file.write_all_at(&time.map_or(u64::MAX, |time| time.0).to_le_bytes(), 0)?;
        Ok(file)
    }

    pub(crate) fn read(file: &File) -> io::Result<Option<Self>> {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, 0)?;
        Ok(Some(Self(u64::from_le_bytes(bytes))).filter(|time| time.0 != u64::MAX))
    }
}

/// When an allocation ends, unless it is given a later deadline first.
///
/// It outlasts the agent. A restart of the machine ends it, since nobody knows how long that took.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadline {
    boot: u32,
    stop: Uptime,
    kill: Uptime,
}

impl Deadline {
    /// Its tasks are asked to stop at `stop`, with no `shutdown_delay`, and are killed at `kill`.
    pub fn new(stop: Instant, kill: Instant) -> Self {
        Self { boot: boot(), stop: Uptime::of(stop), kill: Uptime::of(kill.max(stop)) }
    }

    pub(crate) fn stop(self) -> Uptime {
        if self.boot == boot() { self.stop } else { Uptime(0) }
    }

    pub(crate) fn kill(self) -> Uptime {
        if self.boot == boot() { self.kill } else { Uptime(0) }
    }
}

/// Measures a time that may be longer than the agent's life, whatever the wall clock does.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stopwatch {
    boot: u32,
    started: Uptime,
}

impl Stopwatch {
    /// Starts a stopwatch.
    pub fn start() -> Self {
        Self { boot: boot(), started: Uptime::now() }
    }

    /// The time since its start; `None` if the machine has restarted.
    pub fn elapsed(self) -> Option<Duration> {
        let nanos = Uptime::now().0.checked_sub(self.started.0).filter(|_| self.boot == boot());
        nanos.map(Duration::from_nanos)
    }
}

fn boot() -> u32 {
    crc32fast::hash(crate::supervisor::BOOT_ID.as_bytes())
}
