//! The Drover agent: configuration and the HTTP API around a server, a client or both.
