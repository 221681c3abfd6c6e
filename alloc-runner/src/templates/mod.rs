//! `template` blocks: Go's template language with consul-template's functions.
//!
//! [`Templates`] makes the hooks, each [`TemplateSource`] answers some of the functions, and
//! [`TemplateLint`] finds mistakes before a job runs.

mod balance;
mod certificates;
mod check;
mod env_file;
mod exec;
mod follower;
mod functions;
#[cfg(test)]
mod fuzz;
mod go;
mod hook;
mod limits;
mod lint;
mod program;
mod scope;
mod settings;
mod side_files;
pub mod sockaddr;
mod source;
mod syntax;
mod trimming;
mod watches;

pub use go::strings::text_from;
pub use hook::Templates;
pub use lint::TemplateLint;
pub use settings::{Retry, TemplateSettings};
pub use source::{Query, Reading, SourceError, TemplateSource};
