//! What an agent keeps in its folder to stay part of a cluster that issues its certificates.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use drover_client::Client;
use drover_model::{Backoff, NodeId};
use drover_rpc::{Credential, Credentials, Enrolment, JoinSecret, ServerList, Tls};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::agent::Parts;
use crate::{AgentConfig, AgentError};

/// The file in an agent's folder with the cluster's CA certificate, for callers of the API.
pub const AUTHORITY_FILE: &str = "ca.pem";
/// A file in an agent's folder with a join secret, which the agent takes when it starts and deletes
/// once it has no more need of it.
pub const JOIN_SECRET_FILE: &str = "join-secret";

const MEMBERSHIP_FILE: &str = "membership.json";
const FORMAT_VERSION: u32 = 1;
/// How soon a certificate is asked for again, or a file written again, after a failure.
const RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(600);

/// What a client has been told by its servers.
#[derive(Serialize, Deserialize)]
struct Membership {
    format: u32,
    node: NodeId,
    credentials: Credentials,
    /// The servers in the agent's settings. Once those change, `learnt` may be of another cluster.
    configured: Vec<String>,
    learnt: Vec<String>,
}

impl AgentConfig {
    /// Whether its folder shows that a server has a cluster, or that a client has been issued a certificate.
    pub fn has_joined(&self) -> bool {
        let Some(top) = &self.data_dir else { return false };
        match self.server_folder(top) {
            // One that cannot be read may well have a cluster.
            Some(folder) => {
                !drover_server::founders_addresses(&folder).is_ok_and(|all| all.is_empty())
            }
            None => top.join(MEMBERSHIP_FILE).exists(),
        }
    }
}

pub(crate) fn handed_secret(folder: &Path) -> Result<Option<JoinSecret>, AgentError> {
    let path = folder.join(JOIN_SECRET_FILE);
    let read = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.and_then(|text| text.parse().map_err(io::Error::other)),
    };
    read.map(Some).map_err(|error| AgentError::Settings(format!("{}: {error}", path.display())))
}

pub(crate) fn forget_handed_secret(folder: &Path) {
    remove(&folder.join(JOIN_SECRET_FILE));
}

fn remove(path: &Path) {
    if let Some(error) =
        fs::remove_file(path).err().filter(|error| error.kind() != io::ErrorKind::NotFound)
    {
        tracing::warn!("cannot delete {}: {error}", path.display());
    }
}

/// Takes up where the last client in `folder` left off, and lets `enrolment` ask for certificates.
pub(crate) fn resume(
    folder: &Path,
    client: &Client,
    configured: &[String],
    list: &ServerList,
    enrolment: &Enrolment,
) -> Result<(), AgentError> {
    let path = folder.join(MEMBERSHIP_FILE);
    let json: serde_json::Value = fs::read(&path)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    if let Some(format) = json["format"].as_u64().filter(|&format| format > FORMAT_VERSION.into()) {
        let cause =
            format!("it has format version {format}, and this build reads up to {FORMAT_VERSION}");
        return Err(AgentError::DataDir { path, cause: io::Error::other(cause) });
    }
    // What is missing or damaged can be had from the servers again.
    if let Some(stored) =
        Membership::deserialize(json).ok().filter(|stored| stored.node == client.id())
    {
        let _replaced_if_unusable = enrolment.tls().install(&stored.credentials);
        if stored.configured == configured {
            list.remember(stored.learnt);
        }
    }
    if let Credential::Node(node, secret) = client.credential() {
        enrolment.identify(node, secret);
    }
    Ok(())
}

/// Starts what keeps the agent joined. The answer tells why its node was removed, once it has been.
pub(crate) fn spawn(
    tasks: &mut JoinSet<()>,
    parts: &Arc<Parts>,
    folder: &Path,
    was_handed_secret: bool,
) -> watch::Receiver<Option<String>> {
    let (removal, removed) = watch::channel(None);
    let Some(issued) = parts.certificates.issued.as_ref().and_then(Tls::issued) else {
        return removed;
    };
    tasks.spawn(parts.watched.watch(
        "storing the certificate",
        keep_stored(Arc::clone(parts), folder.to_owned(), issued.clone()),
    ));
    if let Some(list) = &parts.server_list {
        tasks.spawn(
            parts.watched.watch("renewing the certificate", keep_renewed(list.clone(), issued)),
        );
        tasks.spawn(parts.watched.watch(
            "waiting for the node's removal",
            retire_when_removed(Arc::clone(parts), folder.to_owned(), removal),
        ));
        if was_handed_secret {
            tasks.spawn(parts.watched.watch(
                "forgetting the join secret",
                forget_secret_once_registered(Arc::clone(parts), folder.to_owned()),
            ));
        }
    }
    removed
}

/// Keeps the authority's file current, and on a client that of its membership too.
async fn keep_stored(
    parts: Arc<Parts>,
    folder: PathBuf,
    mut issued: watch::Receiver<Option<Credentials>>,
) {
    let (_no_list, nothing_learnt) = watch::channel(Vec::new());
    let mut learnt = parts.server_list.as_ref().map_or(nothing_learnt, ServerList::learnt);
    let mut backoff = Backoff::new(RETRY * 2, LONGEST_RETRY);
    loop {
        let credentials = issued.borrow_and_update().clone();
        let servers = learnt.borrow_and_update().clone();
        let storing = credentials.map(|credentials| {
            let node = parts.client.as_ref().filter(|_| parts.server.is_none()).map(Client::id);
            let configured = parts.config.servers.clone();
            let folder = folder.clone();
            tokio::task::spawn_blocking(move || {
                store(&folder, node, credentials, configured, servers)
            })
        });
        let failure = match storing {
            Some(storing) => storing.await.map_err(io::Error::other).flatten().err(),
            None => None,
        };
        let pause = match &failure {
            Some(error) => {
                tracing::warn!("cannot store the certificate in {}: {error}", folder.display());
                backoff.next_pause()
            }
            None => {
                backoff.reset();
                Duration::ZERO
            }
        };
        tokio::select! {
            Ok(()) = issued.changed() => {}
            Ok(()) = learnt.changed() => {}
            () = tokio::time::sleep(pause), if failure.is_some() => {}
            else => return,
        }
    }
}

fn store(
    folder: &Path,
    node: Option<NodeId>,
    credentials: Credentials,
    configured: Vec<String>,
    learnt: Vec<String>,
) -> io::Result<()> {
    let authorities = credentials.authorities.clone();
    if let Some(node) = node {
        let membership =
            Membership { format: FORMAT_VERSION, node, credentials, configured, learnt };
        replace(folder, MEMBERSHIP_FILE, &serde_json::to_vec_pretty(&membership)?, 0o600)?;
    }
    replace(folder, AUTHORITY_FILE, authorities.as_bytes(), 0o644)
}

fn replace(folder: &Path, name: &str, content: &[u8], mode: u32) -> io::Result<()> {
    let path = folder.join(name);
    if fs::read(&path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    fs::File::open(folder)?.sync_all()
}

/// Renews a client's certificate while its connection, which needs no new one, stays open.
async fn keep_renewed(list: ServerList, mut issued: watch::Receiver<Option<Credentials>>) {
    let mut backoff = Backoff::new(RETRY, LONGEST_RETRY);
    loop {
        let Ok(Some(credentials)) = issued.wait_for(Option::is_some).await.map(|held| held.clone())
        else {
            return;
        };
        tokio::select! {
            Ok(()) = issued.changed() => continue,
            () = credentials.until_due() => {}
        }
        match list.renew_certificate().await {
            Ok(()) => {
                tracing::info!("this node's certificate has been renewed");
                backoff.reset();
            }
            Err(error) => {
                tracing::warn!("cannot renew this node's certificate: {error}");
                let pause = backoff.next_pause().min(credentials.ttl.as_duration() / 6);
                tokio::time::sleep(pause).await;
            }
        }
    }
}

/// Deletes the handed secret once the node is registered, and so can prove itself without it.
async fn forget_secret_once_registered(parts: Arc<Parts>, folder: PathBuf) {
    while parts.client.as_ref().is_some_and(|client| !client.is_registered()) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    forget_handed_secret(&folder);
}

/// Ends the node's tasks once it has been purged, since the servers have replaced them.
async fn retire_when_removed(
    parts: Arc<Parts>,
    folder: PathBuf,
    removal: watch::Sender<Option<String>>,
) {
    let Some((list, client)) = parts.server_list.as_ref().zip(parts.client.as_ref()) else {
        return;
    };
    let reason = list.removed().await;
    tracing::error!("{reason}; stopping its tasks");
    match client.retire().await {
        Ok(()) => remove(&folder.join(MEMBERSHIP_FILE)),
        Err(error) => tracing::error!("cannot retire the node: {error}"),
    }
    removal.send_replace(Some(reason.to_string()));
}
