//! Takes the place of the seccomp filter on an architecture that has no list of system calls.

use std::io;

use rustix::thread::CapabilitySet;

pub(super) enum Filter {}

impl Filter {
    pub(super) fn for_task_with(_capabilities: CapabilitySet) -> io::Result<Self> {
        Err(io::Error::other(format!(
            "there is no seccomp filter for {}; the plugin's `disable_seccomp` runs tasks without one",
            std::env::consts::ARCH
        )))
    }

    pub(super) fn apply(&self) -> io::Result<()> {
        match *self {}
    }
}
