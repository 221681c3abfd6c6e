//! `job init`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use crate::commands::done;

const EXAMPLE: &str = include_str!("example.nomad.hcl");

#[derive(Args)]
pub(in crate::commands) struct Init {
    /// Leave out the comments
    #[arg(long)]
    short: bool,
    /// The file to write, which must not exist
    #[arg(default_value = "example.nomad.hcl")]
    file: PathBuf,
}

impl Init {
    pub(super) fn run(self) -> Result<u8> {
        let is_wanted = |line: &&str| !(self.short && line.trim_start().starts_with('#'));
        let text: String = EXAMPLE.split_inclusive('\n').filter(is_wanted).collect();
        File::create_new(&self.file)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", self.file.display()))?;
        done(format_args!("Example job file written to {}", self.file.display()))
    }
}
