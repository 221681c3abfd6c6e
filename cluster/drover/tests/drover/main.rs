//! A cluster inside a program, as that program uses it.

mod devices;
mod harness;
mod jobs;
mod lifetime;
mod parts;
