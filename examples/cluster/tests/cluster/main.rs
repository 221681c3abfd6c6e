//! The `cluster` program, as its users run it. Every agent is a real process on loopback.

mod access;
mod api;
mod bad_input;
mod boundaries;
mod browsers;
mod command_line;
mod consul;
mod events;
mod every_route;
mod harness;
mod identity;
mod jobs;
mod mesh;
mod networks;
mod operating;
mod regions;
mod secrets;
mod servers;
mod tls;
mod trouble;
mod up;
mod variables;
mod vault;
mod workloads;
