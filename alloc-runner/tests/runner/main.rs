//! The runner through its public interface, with real processes wherever they matter.

mod abilities;
mod artifacts;
mod containers;
mod deadline;
mod docker_api;
mod drivers;
mod engine;
mod environment;
mod files;
mod fork_server;
mod functions;
mod fuzz;
mod health;
mod hooks;
mod lifecycle;
mod machine;
mod networks;
mod panics;
mod raw_exec;
mod resources;
mod restart;
mod restore;
mod sandbox;
mod services;
mod template_settings;
mod templates;
