//! Gathering an agent's settings from files, folders and flags.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use drover_model::Diagnostic;

use super::{AgentConfig, general};
use crate::hcl1::{self, Findings, Section, Source};

const LARGEST_FILE: u64 = 8 << 20;

/// A server and a client on loopback that keep nothing.
const DEV: &str = r#"
    bind_addr = "127.0.0.1"
    server { enabled = true, bootstrap_expect = 1 }
    client { enabled = true, network_interface = "lo", gc_disk_usage_threshold = 99, gc_inode_usage_threshold = 99 }
    plugin "raw_exec" { config { enabled = true } }
"#;

/// All that is wrong with a configuration, each with its place.
#[derive(Debug, thiserror::Error)]
#[error("{}", .problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub struct ConfigError {
    /// The problems.
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Debug)]
enum Input {
    Path(PathBuf),
    Text { name: String, text: String },
}

/// Reads Nomad's agent configuration, in HCL1 or JSON. What is added later wins.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConfigLoader {
    inputs: Vec<Input>,
    is_dev: bool,
}

impl ConfigLoader {
    /// Begins with Nomad's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Begins with a server and a client on loopback that need no `data_dir`.
    pub fn dev() -> Self {
        Self { is_dev: true, ..Self::default() }.text("-dev", DEV)
    }

    /// Adds a file, or the `.hcl` and `.json` files of a folder in the order of their names.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.push(Input::Path(path.into()));
        self
    }

    /// Adds settings that are in no file. Errors call them `name`.
    pub fn text(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.inputs.push(Input::Text { name: name.into(), text: text.into() });
        self
    }

    /// Reads and merges all the sources, with the files' current contents.
    pub fn load(&self) -> Result<AgentConfig, ConfigError> {
        let mut entries = Vec::new();
        let mut findings = Findings::default();
        for source in self.inputs.iter().flat_map(sources) {
            match source.and_then(|source| hcl1::parse(&Rc::new(source))) {
                Ok(parsed) => entries.extend(parsed),
                Err(problem) => findings.errors.push(*problem),
            }
        }
        if findings.errors.is_empty() {
            let mut config =
                Section::read(String::new(), entries.iter().collect(), &mut findings, |root| {
                    general::read(root, self.is_dev)
                });
            if !findings.without_effect.is_empty() {
                config.warnings.push(format!(
                    "these settings have no effect on Drover: {}",
                    findings.without_effect.join(", ")
                ));
            }
            if findings.errors.is_empty() {
                return Ok(config);
            }
        }
        findings.errors.sort_by_key(|problem| {
            (problem.location.is_none(), problem.location.clone().map(|at| (at.file, at.line)))
        });
        Err(ConfigError { problems: findings.errors })
    }
}

fn sources(input: &Input) -> Vec<Result<Source, Box<Diagnostic>>> {
    let unreadable = |path: &Path, cause: std::io::Error| {
        Box::new(Diagnostic::error(format!("cannot read {}: {cause}", path.display())))
    };
    let read = |path: &PathBuf| {
        read(path)
            .map(|text| Source { name: path.display().to_string(), text })
            .map_err(|cause| unreadable(path, cause))
    };
    match input {
        Input::Text { name, text } => vec![Ok(Source { name: name.clone(), text: text.clone() })],
        Input::Path(path) if path.is_dir() => files_in(path).map_or_else(
            |cause| vec![Err(unreadable(path, cause))],
            |files| files.iter().map(read).collect(),
        ),
        Input::Path(path) => vec![read(path)],
    }
}

fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files: Vec<PathBuf> =
        folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    // Editors leave files that begin so.
    let is_hidden = |path: &Path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['.', '#']))
    };
    files.retain(|path| {
        path.is_file()
            && !is_hidden(path)
            && path.extension().is_some_and(|ending| ending == "hcl" || ending == "json")
    });
    files.sort();
    Ok(files)
}

fn read(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(
        &mut std::io::Read::take(std::fs::File::open(path)?, LARGEST_FILE + 1),
        &mut bytes,
    )?;
    match bytes.as_slice() {
        _ if bytes.len() as u64 > LARGEST_FILE => {
            Err(std::io::Error::other("a configuration file is limited to 8 MiB"))
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Err(std::io::Error::other("it is in UTF-16; save it as UTF-8"))
        }
        [0xef, 0xbb, 0xbf, text @ ..] | text => str::from_utf8(text)
            .map(str::to_owned)
            .map_err(|_| std::io::Error::other("it is not in UTF-8")),
    }
}
