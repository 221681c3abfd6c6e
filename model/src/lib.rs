//! The words that Drover's libraries share.

mod diagnostic;

pub use diagnostic::{Diagnostic, FieldPath, Location, Severity, Step, nearest};
