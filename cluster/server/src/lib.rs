//! The Drover server: admission, the evaluation queue and the leader's loops.
