//! `init` and `join`: an agent of a secure cluster, set up in one command.

mod init;
mod installed;
mod join;
mod machine;
mod service;

pub(super) use init::Init;
pub(super) use join::Join;

/// Under a looser mask others could change the agent's settings, and under a stricter one they
/// could not read its authority's certificate.
fn set_usual_umask() {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
}
