//! Wrapping keys. Each is a private file, `keystore/ID.key`, that servers hand to each other.
//!
//! The file is one line: `drover-wrapping-key 1` and 32 bytes in Base64.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_model::{KeyId, RequestId, Secret};
use drover_rpc::calls::{FetchWrappingKey, HoldWrappingKey};
use drover_rpc::{Call, CallError, Role};
use drover_state::Topic;
use drover_state::raft::ServerId;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Cipher, wrapping_keys};
use crate::cluster::replace_file;
use crate::keyring::Keyring;
use crate::log::no_leader;
use crate::pipeline::CallContext;
use crate::server::lock;

const HEADER: &str = "drover-wrapping-key 1 ";
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Keystore {
    folder: Option<PathBuf>,
    held: Mutex<HashMap<KeyId, Secret>>,
    /// Held while a first key or a signer is made, so that callers share one.
    pub(super) making: tokio::sync::Mutex<()>,
}

impl Keystore {
    pub(crate) fn new(data_dir: Option<&Path>) -> Self {
        Self {
            folder: data_dir.map(|folder| folder.join("keystore")),
            held: Mutex::default(),
            making: Default::default(),
        }
    }

    /// Looks on the disk each time that it lacks a key, where an operator may have put it by now.
    fn get(&self, id: KeyId) -> Result<Option<Secret>, CallError> {
        let held = lock(&self.held).get(&id).cloned();
        let Some(file) = self
            .folder
            .as_ref()
            .filter(|_| held.is_none())
            .map(|folder| folder.join(format!("{id}.key")))
        else {
            return Ok(held);
        };
        let unusable = |cause: &dyn ToString| {
            CallError::internal(format!("cannot use {}: {}", file.display(), cause.to_string()))
        };
        let text = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| unusable(&error))?,
        };
        let key =
            text.trim().strip_prefix(HEADER).map(Secret::new).filter(|key| cipher(id, key).is_ok());
        let key = key.ok_or_else(|| unusable(&"it is damaged, or of a newer format"))?;
        lock(&self.held).insert(id, key.clone());
        Ok(Some(key))
    }

    /// Returns once it is on the disk. A key that is held is never replaced.
    fn put(&self, id: KeyId, key: &Secret) -> Result<(), CallError> {
        cipher(id, key)?;
        match self.get(id) {
            Ok(Some(held)) if held == *key => return Ok(()),
            Ok(Some(_)) => {
                return Err(CallError::invalid(format!("another wrapping key has the id {id}")));
            }
            Ok(None) | Err(_) => {}
        }
        let mut held = lock(&self.held);
        if let Some(folder) = &self.folder {
            let written = replace_file(
                folder,
                &format!("{id}.key"),
                format!("{HEADER}{}\n", key.expose()).as_bytes(),
            );
            written.map_err(|error| {
                CallError::internal(format!("cannot write a key to {}: {error}", folder.display()))
            })?;
        }
        held.insert(id, key.clone());
        Ok(())
    }
}

fn cipher(id: KeyId, key: &Secret) -> Result<Cipher, CallError> {
    Cipher::new(id, &BASE64_STANDARD.decode(key.expose()).unwrap_or_default())
}

impl Keyring {
    async fn cluster(&self) -> Result<RequestId, CallError> {
        self.forming
            .cluster_info()
            .await
            .map(|cluster_info| cluster_info.id)
            .ok_or_else(|| no_leader("this server is not yet part of a cluster"))
    }

    async fn ask<C: Call>(&self, server: ServerId, call: C) -> Result<C::Reply, CallError> {
        let asking = async { self.directory.connect_to(server).await?.call(call).await };
        tokio::time::timeout(PATIENCE, asking).await.map_err(CallError::unreachable)?
    }

    /// The wrapping key `id`, from this server or from another.
    pub(super) async fn obtain(&self, id: KeyId) -> Result<Cipher, CallError> {
        cipher(id, &self.find(id).await?)
    }

    /// Like [`Self::obtain`], but returns the key as it is stored.
    pub(crate) async fn find(&self, id: KeyId) -> Result<Secret, CallError> {
        let own = self.keystore.get(id);
        if let Ok(Some(key)) = own {
            return Ok(key);
        }
        let call = FetchWrappingKey::new(self.cluster().await?, id);
        let members = self.log.members();
        let mut answers: FuturesUnordered<_> = members
            .keys()
            .filter(|&&server| server != self.directory.id)
            .map(|&server| self.ask(server, call.clone()))
            .collect();
        while let Some(answer) = answers.next().await {
            if let Ok(Some(key)) = answer {
                return self.keystore.put(id, &key).map(|()| key);
            }
        }
        own?;
        Err(CallError::internal(format!(
            "no server that answers has the wrapping key; copy {id}.key from your backup into `server/keystore` in any server's data folder"
        )))
    }

    /// The wrapping key `current`, or a new one, once a quorum of the servers has it on disk.
    pub(super) async fn spread(&self, current: Option<KeyId>) -> Result<Cipher, CallError> {
        let mut found = None;
        if let Some(id) = current {
            found = self
                .find(id)
                .await
                .inspect_err(|error| {
                    tracing::warn!("making a new wrapping key, which needs a new backup: {error}")
                })
                .ok()
                .map(|key| (id, key));
        }
        let (id, key) = found.unwrap_or_else(|| {
            (
                KeyId::random(&mut rand::rng()),
                Secret::new(BASE64_STANDARD.encode(Cipher::random_key())),
            )
        });
        self.replicate(id, &key).await?;
        cipher(id, &key)
    }

    /// Returns once this server and a quorum have `key` on disk. The rest fetch it when the state names it.
    pub(crate) async fn replicate(&self, id: KeyId, key: &Secret) -> Result<(), CallError> {
        let call = HoldWrappingKey::new(self.cluster().await?, id, key.clone());
        let members = self.log.members();
        let others: Vec<ServerId> = members
            .iter()
            .filter(|&(&server, member)| member.voter && server != self.directory.id)
            .map(|(&server, _)| server)
            .collect();
        let mut answers: FuturesUnordered<_> =
            others.iter().map(|&server| self.ask(server, call.clone())).collect();
        let mut lacking = others.len().div_ceil(2);
        let mut cause = String::new();
        while lacking > 0 {
            match answers.next().await.ok_or_else(|| {
                CallError::unreachable(format!(
                    "no quorum of the servers could store the wrapping key: {cause}"
                ))
            })? {
                Ok(()) => lacking -= 1,
                Err(error) => cause = error.to_string(),
            }
        }
        self.keystore.put(id, key)
    }

    async fn admit(&self, theirs: RequestId, role: &Role) -> Result<(), CallError> {
        let is_foreign = matches!(role, Role::Server { region } if *region != self.config.region);
        if is_foreign || theirs != self.cluster().await? {
            Err(CallError::denied("wrapping keys stay within their cluster"))
        } else {
            Ok(())
        }
    }

    pub(crate) async fn hold(
        self,
        call: HoldWrappingKey,
        CallContext { origin, .. }: CallContext,
    ) -> Result<(), CallError> {
        self.admit(call.cluster, &origin.role).await?;
        self.keystore.put(call.id, &call.key)
    }

    pub(crate) async fn fetch(
        self,
        call: FetchWrappingKey,
        CallContext { origin, .. }: CallContext,
    ) -> Result<Option<Secret>, CallError> {
        self.admit(call.cluster, &origin.role).await?;
        self.keystore.get(call.id)
    }

    /// Fetches each wrapping key that the state names, so that this server could go on alone.
    pub(crate) async fn keep_wrapping_keys(self) {
        let mut said = String::new();
        loop {
            let state = self.store.snapshot();
            let seen = state.index_of(&Topic::Keyring);
            let needed = wrapping_keys(&state);
            drop(state);
            let mut problem = None;
            for id in needed {
                problem = self.find(id).await.err().or(problem);
            }
            let Some(problem) = problem else {
                self.store.changed(&Topic::Keyring, seen).await;
                continue;
            };
            if std::mem::replace(&mut said, problem.to_string()) != said {
                tracing::error!("variables and identities need a key: {problem}");
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}
