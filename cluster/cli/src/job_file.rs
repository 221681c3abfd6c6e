//! Reading the job file that a command is given.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use drover_jobspec::{DiskFiles, JobSpec, Limits, Parser};

#[derive(Args)]
pub(crate) struct Variables {
    /// Set a variable of the job file
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    values: Vec<(String, String)>,
    /// Set variables from a file
    #[arg(long = "var-file", value_name = "FILE")]
    var_files: Vec<PathBuf>,
    /// Whether a value for an undeclared variable is an error
    #[arg(long, require_equals = true, num_args = 0..=1, default_value = "true", default_missing_value = "true", action = clap::ArgAction::Set)]
    hcl2_strict: bool,
}

#[derive(Args)]
pub(crate) struct JobFile {
    #[command(flatten)]
    variables: Variables,
    /// The file is JSON, which is also recognised without this
    #[arg(long)]
    json: bool,
    /// The job file, or - for standard input
    file: PathBuf,
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("write it as NAME=VALUE")
}

/// A file, or standard input for `-`. It reads just past the size limit, which the parser names.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut content, most) = (Vec::new(), u64::from(Limits::default().file_bytes) + 1);
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(most).read_to_end(&mut content),
        _ => std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut content)),
    };
    read.map(|_| content).with_context(|| format!("cannot read {}", path.display()))
}

impl Variables {
    pub(crate) fn parser(&self, base: Parser, file: &Path) -> Result<Parser> {
        let environment = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let mut parser =
            base.env(environment).strict(self.hcl2_strict).files(DiskFiles::beside(file));
        for file in &self.var_files {
            parser = parser.var_file(file.display().to_string(), read(file)?);
        }
        Ok(self.values.iter().fold(parser, |parser, (name, value)| parser.var(name, value)))
    }
}

impl JobFile {
    pub(crate) fn name(&self) -> String {
        self.file.display().to_string()
    }

    fn open(&self, base: Parser) -> Result<(Parser, String, Vec<u8>)> {
        let name = if self.name() == "-" { "<stdin>".to_owned() } else { self.name() };
        Ok((self.variables.parser(base, &self.file)?, name, read(&self.file)?))
    }

    /// Reads it without validating it.
    pub(crate) fn parse(&self) -> Result<JobSpec> {
        let (parser, name, content) = self.open(Parser::new())?;
        Ok(parser.parse(&name, content)?)
    }

    /// Reads and validates it, and prints its warnings.
    pub(crate) fn check(&self, base: Parser) -> Result<(JobSpec, drover_jobspec::Validated)> {
        let (parser, name, content) = self.open(base)?;
        let (spec, valid) = parser.check(&name, content)?;
        anyhow::ensure!(
            !self.json || spec.submission().format == "json",
            "{name} is not JSON, though -json says so"
        );
        crate::show::diagnostics(&valid.warnings);
        Ok((spec, valid))
    }
}

/// The same for a file that must be text.
pub(crate) fn text(file: &std::path::Path) -> Result<String> {
    String::from_utf8(read(file)?).with_context(|| format!("{} is not in UTF-8", file.display()))
}
