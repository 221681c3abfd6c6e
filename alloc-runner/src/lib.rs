//! Runs one allocation: hooks, restart policy, task drivers and restore.
