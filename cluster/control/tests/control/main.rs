//! The state machines, through their public interface.

mod node;
