//! The replicated log, under a machine that lists its commands.

mod alone;
mod disk;
mod group;
mod list;
mod power_cuts;
mod stores;
