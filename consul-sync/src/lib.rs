//! Keeps services registered in a Consul agent, writing only what changed.
