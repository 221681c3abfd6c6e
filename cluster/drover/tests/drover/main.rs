//! A cluster inside a program, as that program uses it.

mod harness;
mod jobs;
mod lifetime;
mod parts;
