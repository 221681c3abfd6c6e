//! A node's id and the secret that proves it, kept for as long as its folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use drover_model::{NodeId, Secret};
use serde::{Deserialize, Serialize};

use crate::ClientError;

const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    format: u64,
    pub(crate) id: NodeId,
    pub(crate) secret: Secret,
}

impl Identity {
    pub(crate) fn open(folder: &Path) -> Result<Self, ClientError> {
        let path = folder.join("identity.json");
        let opened = match fs::read(&path) {
            Ok(bytes) => Self::read(&bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::create(folder, &path),
            Err(error) => Err(error),
        };
        opened.map_err(|error| ClientError::data(&path, error))
    }

    fn read(bytes: &[u8]) -> io::Result<Self> {
        let json: serde_json::Value = serde_json::from_slice(bytes)?;
        match json["format"].as_u64() {
            Some(format) if format > FORMAT_VERSION => Err(io::Error::other(format!(
                "it has format version {format}, and this build reads up to {FORMAT_VERSION}"
            ))),
            _ => Ok(Self::deserialize(json)?),
        }
    }

    fn create(folder: &Path, path: &Path) -> io::Result<Self> {
        let new = Self {
            format: FORMAT_VERSION,
            id: NodeId::random(&mut rand::rng()),
            secret: Secret::random(&mut rand::rng()),
        };
        fs::create_dir_all(folder)?;
        let draft = path.with_extension("new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(&new)?)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(folder)?.sync_all()?;
        Ok(new)
    }
}
