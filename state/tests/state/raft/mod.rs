//! The replicated log, under a machine that lists its commands.

mod alone;
mod group;
mod list;
mod stores;
