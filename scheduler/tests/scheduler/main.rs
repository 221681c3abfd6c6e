//! The scheduler, through its public interface.

mod advice;
mod claims;
mod counted;
mod devices;
mod engine;
mod engine_invariants;
mod engine_resources;
mod finished_work;
mod fuzz;
mod invariants;
mod job_affinity;
mod lifecycle;
mod lost_nodes;
mod misuse;
mod packing;
mod placement;
mod pools;
mod quotas;
mod resource_invariants;
mod shrinking;
mod world;
