//! The small JSON files in a client's folder. Each is replaced whole, and says its format's version.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT_VERSION: u64 = 1;

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u64,
    #[serde(flatten)]
    content: &'a T,
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let json: serde_json::Value = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => serde_json::from_slice(&bytes?)?,
    };
    match json["format"].as_u64() {
        Some(format) if format > FORMAT_VERSION => Err(io::Error::other(format!(
            "it has format version {format}, and this build reads up to {FORMAT_VERSION}"
        ))),
        _ => Ok(Some(T::deserialize(json)?)),
    }
}

/// Returns once it is on the disk.
pub(crate) fn write<T: Serialize>(path: &Path, content: &T) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let draft = path.with_extension("new");
    fs::create_dir_all(folder)?;
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(&serde_json::to_vec_pretty(&Versioned { format: FORMAT_VERSION, content })?)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(folder)?.sync_all()
}
