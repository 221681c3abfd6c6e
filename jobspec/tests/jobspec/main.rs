//! Job files, through the crate's public interface.

mod diagnostics;
mod differences;
mod fuzz;
mod grammar;
mod language;
mod limits;
mod properties;
mod resources;
mod saved_forms;

const SHOP: &str = include_str!("samples/shop.nomad.hcl");

/// A job file with `lines` in its one task.
fn with_task(lines: &str) -> String {
    format!(
        "job \"j\" {{\n  group \"g\" {{\n    task \"t\" {{\n      driver = \"docker\"\n{lines}\n    }}\n  }}\n}}\n"
    )
}
