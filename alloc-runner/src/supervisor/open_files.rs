//! An agent needs many descriptors, and its tasks must not notice.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static AT_FIRST: OnceLock<Option<u64>> = OnceLock::new();

/// Lets this process open as many files as its hard limit allows. Each task and each connection takes some.
///
/// Tasks still get the limit that it had before, since a program that uses `select` breaks above 1,024.
pub fn raise_open_files_limit() -> std::io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    AT_FIRST.get_or_init(|| current);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// The limit for tasks, if it is not this process's own.
pub(super) fn of_tasks() -> Option<u64> {
    AT_FIRST.get().copied().flatten()
}

pub(super) fn lower_to(limit: u64) -> std::io::Result<()> {
    Ok(setrlimit(Resource::Nofile, Rlimit { current: Some(limit), ..getrlimit(Resource::Nofile) })?)
}
