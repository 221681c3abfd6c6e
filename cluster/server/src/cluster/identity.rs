//! Who a server is and which cluster it belongs to, as its folder records it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_model::RequestId;
use drover_rpc::calls::ClusterInfo;
use drover_state::Writer;
use drover_state::raft::{self, LogStore, ServerId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Storage;
use crate::ServerError;

const FORMAT_VERSION: u32 = 1;
const FILE: &str = "identity.json";

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    id: u64,
    region: String,
    #[serde(rename = "charter")]
    cluster_info: Option<ClusterInfo>,
    has_log: bool,
}

#[derive(Clone)]
pub(crate) struct Identity {
    folder: Option<PathBuf>,
    region: String,
    pub(crate) id: ServerId,
    pub(crate) cluster_info: Option<ClusterInfo>,
    /// Whether it may have voted or acknowledged anything.
    pub(crate) has_log: bool,
}

impl Identity {
    pub(crate) fn open(folder: Option<&Path>, region: &str) -> Result<Self, ServerError> {
        if let Some(known) = folder.map(Self::read).transpose()?.flatten() {
            return match folder.filter(|_| known.region != region) {
                Some(folder) => Err(ServerError::data(
                    folder,
                    format!("it holds a server of region {:?}, not of {region:?}", known.region),
                )),
                None => Ok(known),
            };
        }
        let id = std::iter::repeat_with(rand::random)
            .find_map(ServerId::new)
            .unwrap_or_else(|| unreachable!("the draws never end"));
        let new = Self {
            folder: folder.map(Path::to_owned),
            region: region.to_owned(),
            id,
            cluster_info: None,
            has_log: false,
        };
        if let Some(log) = new.log_folder().filter(|log| log.exists()) {
            return Err(ServerError::data(
                &log,
                format!(
                    "there is no {FILE} beside it. Is it another program's? Use an empty data folder"
                ),
            ));
        }
        new.save().map(|()| new)
    }

    pub(super) fn read(folder: &Path) -> Result<Option<Self>, ServerError> {
        let path = folder.join(FILE);
        let Some(Stored { id, region, cluster_info, has_log, .. }) =
            read_versioned(&path, FORMAT_VERSION)?
        else {
            return Ok(None);
        };
        let id = ServerId::new(id).ok_or_else(|| ServerError::data(&path, "the id is 0"))?;
        Ok(Some(Self { folder: Some(folder.to_owned()), region, id, cluster_info, has_log }))
    }

    pub(crate) fn log_folder(&self) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join("raft"))
    }

    pub(crate) fn save(&self) -> Result<(), ServerError> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let stored = Stored {
            format: FORMAT_VERSION,
            id: self.id.get(),
            region: self.region.clone(),
            cluster_info: self.cluster_info.clone(),
            has_log: self.has_log,
        };
        let written = serde_json::to_vec_pretty(&stored)
            .map_err(io::Error::other)
            .and_then(|bytes| replace_file(folder, FILE, &bytes));
        written.map_err(|error| ServerError::data(&folder.join(FILE), error))
    }
}

/// The JSON in the file, if there is one. It is an error if its `format` is above `newest`.
pub(super) fn read_versioned<T: DeserializeOwned>(
    path: &Path,
    newest: u32,
) -> Result<Option<T>, ServerError> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.map_err(|error| ServerError::data(path, error))?,
    };
    let json: serde_json::Value =
        serde_json::from_slice(&bytes).map_err(|error| ServerError::data(path, error))?;
    if let Some(format) = json["format"].as_u64().filter(|&format| format > newest.into()) {
        let cause = format!("it has format version {format}, and this build reads up to {newest}");
        return Err(ServerError::data(path, cause));
    }
    T::deserialize(json).map(Some).map_err(|error| ServerError::data(path, error))
}

/// Replaces a file atomically: a power failure leaves the old contents or the new.
pub(crate) fn replace_file(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let draft = folder.join(format!("{name}.new"));
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, folder.join(name))?;
    // The folder may be new too.
    folder
        .ancestors()
        .take(2)
        .filter(|folder| folder.is_dir())
        .try_for_each(|folder| File::open(folder)?.sync_all())
}

/// The RPC addresses of the founders of the cluster stored in `folder`; empty if it has none.
pub fn founders_addresses(folder: &Path) -> Result<Vec<String>, ServerError> {
    let cluster_info =
        Identity::read(folder)?.and_then(|identity| identity.cluster_info).unwrap_or_default();
    Ok(cluster_info.founders.into_iter().map(|(_, address)| address).collect())
}

/// Makes the stopped server in `folder` a cluster of its own, after its quorum is lost for good.
///
/// It keeps every write that it has, and returns the index of the last. The cluster gets a new
/// id, so its old peers are refused until they have emptied their folders.
pub fn recover_alone(folder: &Path) -> Result<u64, ServerError> {
    recover(folder, None)
}

/// Like [`recover_alone`], for a server that keeps its log in a [store of your own](crate::ServerBuilder::log_store).
pub fn recover_alone_with(folder: &Path, store: impl LogStore) -> Result<u64, ServerError> {
    recover(folder, Some(Arc::new(store)))
}

fn recover(folder: &Path, own_store: Option<Arc<dyn LogStore>>) -> Result<u64, ServerError> {
    let no_server =
        || ServerError::data(folder, "it holds no server that has been part of a cluster");
    let mut identity = Identity::read(folder)?.ok_or_else(no_server)?;
    let mut cluster_info = identity.cluster_info.take().ok_or_else(no_server)?;
    let store = Storage::choose(&identity, None, own_store)?.open()?;
    // Gossip knows where a live server is, so the log need not.
    cluster_info.id = RequestId::random(&mut rand::rng());
    cluster_info.founders = vec![(identity.id.get(), String::new())];
    identity.cluster_info = Some(cluster_info);
    identity.save()?;
    raft::recover_alone(&store, Writer::new(), "")
        .map_err(|failure| ServerError::Log(Arc::new(failure)))
}
