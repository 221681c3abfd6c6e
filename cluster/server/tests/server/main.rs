//! Servers in one process, with real sockets between them.

mod admission;
mod controllers;
mod events;
mod harness;
mod log_store;
mod membership;
mod nodes;
mod pages;
mod replicas;
mod resources;
mod strain;
