//! `fmt`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ArgAction, Args};

use crate::job_file;
use crate::show::{self, say};

#[derive(Args)]
pub(super) struct Fmt {
    /// Change nothing, and exit 1 if a file is untidy
    #[arg(long)]
    check: bool,
    /// Also look in the folders within folders
    #[arg(long)]
    recursive: bool,
    /// Whether to name the untidy files
    #[arg(long, require_equals = true, num_args = 0..=1, default_value = "true", default_missing_value = "true", action = ArgAction::Set)]
    list: bool,
    /// Whether to rewrite them; with neither this nor -list, they are printed
    #[arg(long, require_equals = true, num_args = 0..=1, default_value = "true", default_missing_value = "true", action = ArgAction::Set)]
    write: bool,
    /// Files, folders, or - for standard input
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
}

impl Fmt {
    pub(super) fn run(self) -> Result<u8> {
        let mut files = Vec::new();
        let mut code = 0;
        for path in &self.paths {
            if path.is_dir() {
                self.gather(path, &mut files)
                    .with_context(|| format!("cannot read {}", path.display()))?
            } else {
                files.push(path.clone())
            }
        }
        for file in files {
            let name = file.display().to_string();
            let content = job_file::read(&file)?;
            match drover_jobspec::format(&name, &content) {
                Ok(tidy) => {
                    code |= u8::from(
                        self.put(&file, &content, &tidy)
                            .with_context(|| format!("cannot write {name}"))?
                            && self.check,
                    )
                }
                Err(problems) => {
                    show::diagnostics(&problems);
                    code = 1;
                }
            }
        }
        Ok(code)
    }

    fn gather(&self, folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
        let mut entries: Vec<fs::DirEntry> = folder.read_dir()?.collect::<Result<_, _>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in
            entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
        {
            match (entry.file_type()?.is_dir(), entry.path()) {
                (true, path) if self.recursive => self.gather(&path, files)?,
                (false, path)
                    if path
                        .extension()
                        .is_some_and(|ending| ending == "hcl" || ending == "nomad") =>
                {
                    files.push(path)
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns whether the file was untidy.
    fn put(&self, file: &Path, content: &[u8], tidy: &str) -> std::io::Result<bool> {
        let is_untidy = content != tidy.as_bytes();
        let is_piped = file == Path::new("-");
        if !self.check && (is_piped || !(self.write || self.list)) {
            show::bytes(tidy.as_bytes());
        } else if is_untidy && self.list && !is_piped {
            say!("{}", file.display());
        }
        if is_untidy && self.write && !self.check && !is_piped {
            // By way of a copy, so that a full disk cannot cost the file.
            let target = file.canonicalize()?;
            let draft = target.with_added_extension("fmt");
            fs::copy(&target, &draft)
                .and_then(|_| fs::write(&draft, tidy))
                .and_then(|()| fs::rename(&draft, &target))
                .inspect_err(|_| drop(fs::remove_file(&draft)))?;
        }
        Ok(is_untidy)
    }
}
