//! Reads Nomad job files, in HCL2 and JSON, and says where they are wrong.
//!
//! ```
//! use drover_jobspec::Parser;
//!
//! let file = r#"
//!     variable "copies" { default = 1 }
//!
//!     job "shop" {
//!       group "web" {
//!         count = var.copies
//!         task "server" { driver = "raw_exec" }
//!       }
//!     }
//! "#;
//! let parser = Parser::new().var("copies", "3");
//! let spec = parser.parse("shop.nomad.hcl", file)?;
//! assert_eq!(spec.json()["TaskGroups"][0]["Count"], 3);
//!
//! let job = parser.validate(&spec)?.job;
//! assert_eq!(job.groups[0].tasks[0].resources.memory_mb, 300);
//! # Ok::<(), drover_jobspec::Diagnostics>(())
//! ```
//!
//! Start at [`Parser`]. A [`JobSpec`] is the JSON that Nomad's API takes, and validating it gives
//! a [`drover_model::Job`]; either step fails with [`Diagnostics`] that show the lines at fault.
//! Implement [`Files`] to choose what `file()` reads, and [`drover_model::Lint`] to add a rule.
//! [`format()`] tidies a file.

mod diagnostics;
mod diff;
mod eval;
mod files;
mod format;
mod functions;
mod json;
mod limits;
pub mod lints;
mod lower;
mod parser;
mod problem;
mod small_files;
mod source;
mod spec;
mod syntax;
mod table;
mod validate;
mod value;
mod variables;

pub use diagnostics::Diagnostics;
pub use diff::{Change, Diff, FieldDiff, diff};
use files::NoFiles;
pub use files::{DiskFiles, Files, MemoryFiles};
pub use format::format;
pub use limits::Limits;
pub use parser::Parser;
pub use small_files::{node_pool, quota, variable};
pub use spec::JobSpec;
pub use validate::Validated;

// The crates whose types appear in this one's signatures.
pub use {drover_model, serde_json};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
