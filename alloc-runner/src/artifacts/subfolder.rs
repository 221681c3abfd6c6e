//! Which folder of an artifact a pattern after `//` stands for.

use std::io;
use std::path::{Path, PathBuf};

use globset::Glob;

/// How many of the matches an error names.
const NAMED: usize = 5;

pub(super) fn is_pattern(subfolder: &str) -> bool {
    subfolder.contains(['*', '?', '['])
}

/// The one path below `root` that `subfolder` matches. It follows no link.
pub(super) fn resolve(root: &Path, subfolder: &str) -> io::Result<PathBuf> {
    let is_there = |path: &Path| root.join(path).symlink_metadata();
    if !is_pattern(subfolder) {
        return Ok(subfolder.into());
    }
    let mut found = vec![PathBuf::new()];
    for part in subfolder.split('/').filter(|part| !part.is_empty()) {
        let matcher = Glob::new(part).map_err(io::Error::other)?.compile_matcher();
        let mut below = Vec::new();
        for folder in found.iter().filter(|path| is_there(path).is_ok_and(|it| it.is_dir())) {
            for entry in root.join(folder).read_dir()? {
                let name = entry?.file_name();
                below.extend((name == part || matcher.is_match(&name)).then(|| folder.join(name)));
            }
        }
        found = below;
    }
    found.sort_unstable();
    match found.as_slice() {
        [] => Err(io::Error::other(format!("nothing in it matches {subfolder}"))),
        [one] => Ok(one.clone()),
        many => {
            let names = Vec::from_iter(many.iter().take(NAMED).map(|path| path.to_string_lossy()));
            Err(io::Error::other(format!(
                "{subfolder} must match one folder, and matches {}: {}",
                many.len(),
                names.join(", ")
            )))
        }
    }
}
