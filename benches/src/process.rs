//! What the kernel says a process takes.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result};

/// The value of `key` in a file of `key: value` lines.
pub(crate) fn field(file: &str, key: &str) -> Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let value =
        text.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key);
    Ok(value.with_context(|| format!("{file} has no {key}"))?.1.trim().to_owned())
}

/// A size from one of a process's files, such as `VmRSS` from `status`.
pub(crate) fn megabytes(process: impl Display, file: &str, key: &str) -> Result<f64> {
    Ok(field(&format!("/proc/{process}/{file}"), key)?.trim_end_matches(" kB").parse::<f64>()?
        * 1024.0
        / 1e6)
}

/// Its time on a processor so far, in the program and in the kernel.
pub(crate) fn processor_time(process: impl Display) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit_once(") ").context("a process's stat has no name")?.1.split(' ');
    let ticks = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64))
}
