//! The files that `file()` and related functions may read.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

/// The files that a job's functions can see. A relative path starts at a folder of the
/// implementation's choice, usually the job file's.
pub trait Files: Send + Sync {
    /// The content of the file at `path`. Reading may stop once it is past `most_bytes`.
    ///
    /// A missing file gives [`io::ErrorKind::NotFound`].
    fn read(&self, path: &Path, most_bytes: u64) -> io::Result<Vec<u8>>;

    /// The files up to `depth` levels below `folder`, relative to it. A missing folder has none.
    fn list(&self, folder: &Path, depth: usize) -> io::Result<Vec<PathBuf>>;

    /// The working directory, for `abspath`.
    fn working_dir(&self) -> io::Result<PathBuf> {
        Err(no_files())
    }

    /// The user's home, for paths that start with `~`.
    fn home_dir(&self) -> io::Result<PathBuf> {
        Err(no_files())
    }
}

fn no_files() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "file functions are switched off here")
}

/// Refuses every read. This is the default, and right for jobs that come over a network.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct NoFiles;

impl Files for NoFiles {
    fn read(&self, _: &Path, _: u64) -> io::Result<Vec<u8>> {
        Err(no_files())
    }

    fn list(&self, _: &Path, _: usize) -> io::Result<Vec<PathBuf>> {
        Err(no_files())
    }
}

/// Everything that the process can read, with relative paths starting at one folder.
#[derive(Clone, Debug)]
pub struct DiskFiles {
    base: PathBuf,
}

impl DiskFiles {
    /// Starts relative paths at `base`. Paths can still lead out of it.
    pub fn new(base: impl Into<PathBuf>) -> Self {
        Self { base: base.into() }
    }

    /// Starts relative paths at the folder of `job_file`, as Nomad does.
    pub fn beside(job_file: impl AsRef<Path>) -> Self {
        Self::new(job_file.as_ref().parent().unwrap_or(Path::new("")))
    }
}

impl Files for DiskFiles {
    fn read(&self, path: &Path, most_bytes: u64) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        std::fs::File::open(self.base.join(path))?
            .take(most_bytes.saturating_add(1))
            .read_to_end(&mut content)?;
        Ok(content)
    }

    fn list(&self, folder: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
        let root = Path::new(".").join(&self.base).join(folder);
        let mut found = Vec::new();
        let mut pending = vec![(PathBuf::new(), 1)];
        while let Some((below, level)) = pending.pop() {
            let entries = match std::fs::read_dir(root.join(&below)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                entries => entries?,
            };
            for entry in entries {
                let entry = entry?;
                let path = below.join(entry.file_name());
                if entry.path().is_file() {
                    found.push(path);
                } else if entry.file_type()?.is_dir() && level < depth {
                    pending.push((path, level + 1));
                }
            }
        }
        Ok(found)
    }

    fn working_dir(&self) -> io::Result<PathBuf> {
        std::env::current_dir()
    }

    fn home_dir(&self) -> io::Result<PathBuf> {
        std::env::home_dir().ok_or_else(|| io::Error::other("the user has no home folder"))
    }
}

/// Files held in memory.
#[derive(Clone, Debug, Default)]
pub struct MemoryFiles(BTreeMap<PathBuf, Vec<u8>>);

impl MemoryFiles {
    /// Adds a file.
    #[must_use]
    pub fn with(mut self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> Self {
        self.0.insert(clean(path.as_ref()), content.into());
        self
    }
}

impl Files for MemoryFiles {
    fn read(&self, path: &Path, _: u64) -> io::Result<Vec<u8>> {
        self.0.get(&clean(path)).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn list(&self, folder: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
        let folder = clean(folder);
        let below = self.0.keys().filter_map(|path| path.strip_prefix(&folder).ok());
        Ok(below.filter(|path| path.iter().count() <= depth).map(Path::to_owned).collect())
    }
}

/// `path` without `.`, and with each `..` applied to the name before it.
pub(crate) fn clean(path: &Path) -> PathBuf {
    let mut kept = PathBuf::new();
    for component in path.components() {
        match (component, kept.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(kept.pop()),
            _ => kept.push(component),
        }
    }
    kept
}
