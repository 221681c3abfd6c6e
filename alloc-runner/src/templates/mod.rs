//! `template` blocks: Go's template language with consul-template's functions.
//!
//! [`Templates`] makes the hooks, each [`TemplateSource`] answers some of the functions, and
//! [`TemplateLint`] finds mistakes before a job runs.

mod env_file;
mod follower;
mod functions;
#[cfg(test)]
mod fuzz;
mod hook;
mod limits;
mod lint;
mod program;
mod rewrite;
mod scope;
// The agent reads the same expressions in its configuration.
#[doc(hidden)]
pub mod sockaddr;
mod source;
mod syntax;
mod watches;

pub use hook::Templates;
pub use lint::TemplateLint;
pub use source::{Query, Reading, SourceError, TemplateSource};
