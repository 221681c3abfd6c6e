//! Drover's commands, on a typed client of the HTTP API.
