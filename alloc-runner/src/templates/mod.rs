//! `template` blocks: Go's template language with consul-template's functions.
//!
//! [`Templates`] makes the hooks, each [`TemplateSource`] answers some of the functions, and
//! [`TemplateLint`] finds mistakes before a job runs.

mod env_file;
mod follower;
mod functions;
#[cfg(test)]
mod fuzz;
mod held;
mod hook;
mod limits;
mod lint;
mod program;
mod rewrite;
mod scope;
#[doc(hidden)] // The agent reads the same expressions in its configuration.
pub mod sockaddr;
mod source;
mod syntax;
mod watches;

pub use hook::Templates;
pub use lint::TemplateLint;
pub use scope::text_from;
pub use source::{Query, Reading, SourceError, TemplateSource};
