//! `template` blocks: Go's template language with consul-template's functions.
//!
//! [`Templates`] makes the hooks, each [`TemplateSource`] answers some of the functions, and
//! [`TemplateLint`] finds mistakes before a job runs.

mod env_file;
mod follower;
mod functions;
mod hook;
mod lint;
mod program;
mod rewrite;
mod scope;
mod source;
mod watches;

pub use hook::Templates;
pub use lint::TemplateLint;
pub use source::{Query, Reading, SourceError, TemplateSource};
