//! A node's id and the secret that proves it, kept for as long as its folder.

use std::io;
use std::path::Path;

use drover_model::{NodeId, Secret};
use serde::{Deserialize, Serialize};

use crate::{ClientError, state_file};

const FILE: &str = "identity.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) id: NodeId,
    pub(crate) secret: Secret,
}

impl Identity {
    pub(crate) fn open(folder: &Path) -> Result<Self, ClientError> {
        let path = folder.join(FILE);
        let opened = state_file::read(&path).transpose().unwrap_or_else(|| Self::create(&path));
        opened.map_err(|error| ClientError::data(&path, error))
    }

    pub(crate) fn check_exists(folder: &Path) -> Result<(), ClientError> {
        let path = folder.join(FILE);
        let found = std::fs::metadata(&path).map(drop);
        found.map_err(|error| ClientError::data(&path, format!("cannot find a node: {error}")))
    }

    /// Makes the next client in `folder` a new node.
    pub(crate) fn delete(folder: &Path) -> Result<(), ClientError> {
        let path = folder.join(FILE);
        match std::fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(|error| ClientError::data(&path, error)),
        }
    }

    fn create(path: &Path) -> io::Result<Self> {
        let new =
            Self { id: NodeId::random(&mut rand::rng()), secret: Secret::random(&mut rand::rng()) };
        state_file::write(path, &new).map(|()| new)
    }
}
