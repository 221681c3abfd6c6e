//! Functions of paths and files, which read through [`crate::Files`].

use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Call, Function, Outcome, failed, function};
use crate::files::clean;
use crate::limits::MAX_DEPTH;
use crate::problem::Problem;
use crate::value::Value;

/// The work of asking the operating system for a file.
const STEPS_PER_FILE: usize = 500;

pub(super) const FUNCTIONS: &[Function] = &[
    function("abspath", 1..=1, |call| {
        Ok(shown(&clean(&call.files.working_dir().map_err(failed)?.join(&*call.text(0)?))))
    }),
    function("basename", 1..=1, basename),
    function("dirname", 1..=1, dirname),
    function("file", 1..=1, file),
    function("filebase64", 1..=1, |call| Ok(BASE64_STANDARD.encode(read(call)?).into())),
    function("fileexists", 1..=1, fileexists),
    function("fileset", 2..=2, fileset),
    function("pathexpand", 1..=1, |call| Ok(expanded(call)?.to_string_lossy().into_owned().into())),
];

fn shown(path: &Path) -> Value {
    if path.as_os_str().is_empty() {
        ".".into()
    } else {
        path.to_string_lossy().into_owned().into()
    }
}

fn basename(call: &Call<'_>) -> Outcome {
    let path = call.text(0)?;
    let name = path.rsplit('/').find(|name| !name.is_empty());
    Ok(name.unwrap_or(if path.is_empty() { "." } else { "/" }).into())
}

fn dirname(call: &Call<'_>) -> Outcome {
    Ok(shown(&clean(Path::new(call.text(0)?.trim_end_matches(|next| next != '/')))))
}

/// The first argument, with `~` for the user's home.
fn expanded(call: &Call<'_>) -> Result<PathBuf, Problem> {
    let path = PathBuf::from(&*call.text(0)?);
    match path.strip_prefix("~") {
        Ok(rest) => Ok(clean(&call.files.home_dir().map_err(failed)?.join(rest))),
        Err(_) => Ok(path),
    }
}

fn cannot_read(path: &Path, error: &io::Error) -> Problem {
    failed(format!("cannot read {}: {error}", path.display()))
}

fn read(call: &Call<'_>) -> Result<Vec<u8>, Problem> {
    let path = expanded(call)?;
    let most = call.budget.limits.file_bytes;
    let content =
        call.files.read(&path, most.into()).map_err(|error| cannot_read(&path, &error))?;
    call.budget.work(STEPS_PER_FILE + content.len() / 8)?;
    if content.len() > most as usize {
        return Err(failed(format!("{} is larger than the limit of {most} bytes", path.display())));
    }
    Ok(content)
}

fn file(call: &Call<'_>) -> Outcome {
    let binary = |_| failed("the file is not UTF-8 text").help("`filebase64` reads any file");
    Ok(String::from_utf8(read(call)?).map_err(binary)?.into())
}

fn fileexists(call: &Call<'_>) -> Outcome {
    let path = expanded(call)?;
    call.budget.work(STEPS_PER_FILE)?;
    match call.files.read(&path, 0) {
        Ok(_) => Ok(true.into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false.into()),
        Err(error) => Err(cannot_read(&path, &error)),
    }
}

fn fileset(call: &Call<'_>) -> Outcome {
    let pattern = clean(Path::new(call.text(1)?.trim_start_matches('/')));
    // Only the folder that the pattern spells out is listed, which may lie above the first argument.
    let is_plain =
        |name: &&std::ffi::OsStr| !name.to_string_lossy().contains(['*', '?', '[', '{', '\\']);
    let fixed: PathBuf = pattern.parent().into_iter().flatten().take_while(is_plain).collect();
    let text = pattern.to_string_lossy();
    let depth =
        if text.contains("**") { MAX_DEPTH } else { pattern.iter().count() - fixed.iter().count() };
    if text.len() > 1024 {
        return Err(failed("the pattern is longer than the limit of 1024 bytes"));
    }
    let glob = globset::GlobBuilder::new(&text).literal_separator(true).build().map_err(failed)?;
    let matcher = globset::GlobSet::builder().add(glob).build().map_err(failed)?;
    let folder = Path::new(&*call.text(0)?).join(&fixed);
    let found = call.files.list(&folder, depth).map_err(|error| cannot_read(&folder, &error))?;
    call.budget.work(STEPS_PER_FILE * 20 + found.len() * 50)?;
    Ok(Value::set(
        found
            .iter()
            .map(|path| fixed.join(path))
            .filter(|path| matcher.is_match(path))
            .map(|path| shown(&path)),
    ))
}
