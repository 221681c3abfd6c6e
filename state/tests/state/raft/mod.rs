//! The replicated log, under a machine that lists its commands.

mod alone;
mod disk;
mod group;
mod list;
#[cfg(feature = "sled")]
mod migration;
mod power_cuts;
mod stores;
