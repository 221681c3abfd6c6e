//! The differ and the loop, against the in-memory agent and against the real Consul from `PATH`.

mod blocking;
mod differ;
mod enterprise;
mod real;
mod recent;
mod samples;
mod sync;
