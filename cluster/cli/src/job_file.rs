//! Reading the job file that a command is given.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use drover_jobspec::{DiskFiles, JobSpec, Limits, Parser};

#[derive(Args)]
pub(crate) struct Variables {
    /// Set a variable of the job file; may be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    values: Vec<(String, String)>,
    /// Set variables from a file; may be repeated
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

/// The usual limits, or those that the environment sets.
fn limits() -> Result<Limits> {
    fn set<T: FromStr>(limit: &mut T, name: &str) -> Result<()> {
        if let Ok(text) = std::env::var(name) {
            *limit =
                text.parse().map_err(|_| anyhow!("{name} must be a whole number, not {text:?}"))?;
        }
        Ok(())
    }
    let mut limits = Limits::default();
    set(&mut limits.file_bytes, "DROVER_MAX_FILE_BYTES")?;
    set(&mut limits.values, "DROVER_MAX_VALUES")?;
    set(&mut limits.expanded_bytes, "DROVER_MAX_EXPANDED_BYTES")?;
    Ok(limits)
}

/// A whole file, or standard input for `-`. It reads only just past the size limit.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    let most = u64::from(limits()?.file_bytes);
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(most + 1).read_to_end(&mut content),
        _ => {
            std::fs::File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut content))
        }
    };
    let size = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(size as u64 <= most, "{} is larger than the limit of {most} bytes", path.display());
    Ok(content)
}

impl Variables {
    pub(crate) fn parser(&self, base: Parser, file: &Path) -> Result<Parser> {
        let environment = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let mut parser = base
            .limits(limits()?)
            .env(environment)
            .strict(self.hcl2_strict)
            .files(DiskFiles::beside(file));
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

    /// The words by which another command gets the same job.
    pub(crate) fn words(&self) -> Vec<String> {
        let Variables { values, var_files, hcl2_strict } = &self.variables;
        let files = var_files.iter().map(|file| format!("-var-file={}", file.display()));
        let values = values.iter().map(|(name, value)| format!("-var={name}={value}"));
        let lenient = (!hcl2_strict).then(|| "-hcl2-strict=false".to_owned());
        let json = self.json.then(|| "-json".to_owned());
        files.chain(values).chain(lenient).chain(json).chain([self.name()]).collect()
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
        ensure!(
            !self.json || spec.submission().format == "json",
            "{name} is not JSON, though -json says so"
        );
        crate::show::diagnostics(&valid.warnings);
        Ok((spec, valid))
    }
}

/// Like [`read`], for a file that must be UTF-8.
pub(crate) fn text(file: &std::path::Path) -> Result<String> {
    String::from_utf8(read(file)?).with_context(|| format!("{} is not in UTF-8", file.display()))
}
