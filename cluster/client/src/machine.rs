//! What the kernel says about this machine.

use std::fs::read_to_string;
use std::path::Path;

use rustix::thread::CpuSet;

/// The values of `key` in a file of `key: value` or `key=value` lines.
pub(crate) fn values(path: &str, key: &str) -> Vec<String> {
    let text = read_to_string(path).unwrap_or_default();
    let pairs = text.lines().filter_map(|line| line.split_once([':', '=']));
    pairs
        .filter(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().trim_matches('"').to_owned())
        .collect()
}

/// A line of `/proc/meminfo`, in bytes.
pub(crate) fn memory(key: &str) -> u64 {
    values("/proc/meminfo", key)
        .first()
        .and_then(|value| value.strip_suffix(" kB")?.parse::<u64>().ok())
        .unwrap_or(0)
        * 1024
}

/// The kernel's numbers of the processors that this process may run on.
pub(crate) fn processors() -> Vec<u16> {
    let Ok(allowed) = rustix::thread::sched_getaffinity(None) else { return vec![0] };
    (0..CpuSet::MAX_CPU as u16).filter(|&number| allowed.is_set(number.into())).collect()
}

/// The top speed of a core, if the machine tells.
pub(crate) fn core_mhz() -> Option<u64> {
    let top = read_to_string("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq")
        .ok()
        .and_then(|khz| Some(khz.trim().parse::<u64>().ok()? / 1000));
    top.or_else(|| {
        values("/proc/cpuinfo", "cpu MHz")
            .iter()
            .filter_map(|mhz| Some(mhz.parse::<f64>().ok()? as u64))
            .max()
    })
}

/// Each core's ticks so far: in programs, in the kernel, and in all.
pub(crate) fn core_ticks() -> Vec<[u64; 3]> {
    let stat = read_to_string("/proc/stat").unwrap_or_default();
    let ticks = |line: &str| {
        let ticks: Vec<u64> =
            line.split(' ').skip(1).take(8).filter_map(|number| number.parse().ok()).collect();
        Some([ticks.first()? + ticks.get(1)?, *ticks.get(2)?, ticks.iter().sum()])
    };
    stat.lines()
        .filter(|line| line.starts_with("cpu") && !line.starts_with("cpu "))
        .filter_map(ticks)
        .collect()
}

pub(crate) fn default_interface() -> Option<String> {
    let routes = read_to_string("/proc/net/route").ok()?;
    routes
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .find(|(_, rest)| rest.starts_with("00000000"))
        .map(|(name, _)| name.to_owned())
}

/// The device and the mount point of the file system that holds `folder`.
pub(crate) fn mount_of(folder: &Path) -> Option<(String, String)> {
    let folder = folder.canonicalize().ok()?;
    let mounts = read_to_string("/proc/self/mounts").ok()?;
    let read = |line: &str| {
        let mut fields = line.split(' ').map(|field| field.replace("\\040", " "));
        fields.next().zip(fields.next())
    };
    let above = mounts.lines().filter_map(read).filter(|(_, point)| folder.starts_with(point));
    above.max_by_key(|(_, point)| point.len())
}

/// The file system that holds a folder, in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Disk {
    pub(crate) size: u64,
    pub(crate) used: u64,
    pub(crate) available: u64,
    pub(crate) inodes_percent: f64,
}

impl Disk {
    pub(crate) fn of(folder: &Path) -> Self {
        rustix::fs::statvfs(folder).map_or_else(
            |_| Self::default(),
            |stat| Self {
                size: stat.f_blocks * stat.f_frsize,
                used: stat.f_blocks.saturating_sub(stat.f_bfree) * stat.f_frsize,
                available: stat.f_bavail * stat.f_frsize,
                inodes_percent: stat.f_files.saturating_sub(stat.f_ffree) as f64 * 100.0
                    / stat.f_files.max(1) as f64,
            },
        )
    }

    pub(crate) fn percent(self) -> f64 {
        self.used as f64 * 100.0 / (self.used + self.available).max(1) as f64
    }
}
