//! The Drover client: a node that runs the allocations placed on it.
