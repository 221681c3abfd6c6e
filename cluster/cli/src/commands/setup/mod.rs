//! `init` and `join`: an agent of a secure cluster, set up in one command.

mod init;
mod join;
mod machine;
mod service;

pub(super) use init::Init;
pub(super) use join::Join;
