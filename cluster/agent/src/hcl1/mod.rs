//! HCL1, the language of agents' configuration and of policies.

mod parser;
mod section;

pub(crate) use parser::{Source, parse};
pub(crate) use section::{Findings, Section};
