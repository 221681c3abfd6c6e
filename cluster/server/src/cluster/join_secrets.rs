//! The join secrets that one server knows, and their file.

use std::io;
use std::path::Path;

use drover_rpc::calls::RotationStep;
use drover_rpc::{Authority, CallError, JoinSecret};
use serde::{Deserialize, Serialize};

use super::identity::{read_versioned, replace_file};
use crate::ServerError;

const FILE: &str = "join-secret.json";
const FORMAT_VERSION: u32 = 1;
/// A verifier follows a chain only so far.
const KEPT_CROSS_CERTIFICATES: usize = 5;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct JoinSecrets {
    format: u32,
    /// The secret in use.
    pub(super) current: Generation,
    /// Earlier secrets, which are trusted until a rotation ends.
    earlier: Vec<Generation>,
    /// Secrets that a rotation has announced, oldest first.
    later: Vec<Generation>,
    /// The digests of the secrets that a rotation has retired.
    retired: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Generation {
    pub(super) secret: JoinSecret,
    /// From its authority to those before it, newest first, so that callers of the API who trust
    /// one of those go on working.
    pub(super) cross_certificates: Vec<String>,
}

impl JoinSecrets {
    pub(super) fn read(folder: &Path) -> Result<Option<Self>, ServerError> {
        read_versioned(&folder.join(FILE), FORMAT_VERSION)
    }

    pub(super) fn save(&self, folder: &Path) -> Result<(), ServerError> {
        let bytes = serde_json::to_vec_pretty(self).map_err(io::Error::other);
        let written = bytes.and_then(|bytes| replace_file(folder, FILE, &bytes));
        written.map_err(|error| ServerError::data(&folder.join(FILE), error))
    }

    /// The secrets to start with. The stored ones win if `given` is known or retired. An unknown
    /// `given` replaces them, so that a server that missed a rotation can rejoin.
    pub(super) fn at_start(stored: Option<Self>, given: Option<&JoinSecret>) -> Self {
        let only = |secret, retired| Self {
            format: FORMAT_VERSION,
            current: Generation { secret, cross_certificates: Vec::new() },
            earlier: Vec::new(),
            later: Vec::new(),
            retired,
        };
        match (stored, given) {
            (None, given) => only(given.cloned().unwrap_or_else(JoinSecret::generate), Vec::new()),
            (Some(stored), None) => stored,
            (Some(stored), Some(given)) if stored.has_retired(given) => {
                tracing::warn!(
                    "the join secret in this agent's settings has been rotated, and the new one is used; replace it or remove it"
                );
                stored
            }
            (Some(stored), Some(given)) if stored.trusted().any(|known| known == given) => stored,
            (Some(stored), Some(given)) => only(given.clone(), stored.retired),
        }
    }

    /// All trusted secrets, starting with the one in use.
    pub(super) fn trusted(&self) -> impl Iterator<Item = &JoinSecret> {
        let all = [&self.current].into_iter().chain(&self.earlier).chain(&self.later);
        all.map(|generation| &generation.secret)
    }

    fn has_retired(&self, secret: &JoinSecret) -> bool {
        self.retired.contains(&secret.digest())
    }

    /// Taking a step again changes nothing.
    pub(super) fn step(&mut self, secret: JoinSecret, step: RotationStep) -> Result<(), CallError> {
        let overtaken = || CallError::invalid("another rotation has begun meanwhile");
        let is_current = self.current.secret == secret;
        match step {
            RotationStep::Accept | RotationStep::Use if is_current => {}
            RotationStep::Accept if self.has_retired(&secret) => {
                return Err(CallError::invalid("that secret has been rotated out; take a new one"));
            }
            RotationStep::Accept => {
                let [old, new] = [&self.current.secret, &secret].map(Authority::of);
                let link = old.and_then(|old| old.cross_sign(&new?)).map_err(CallError::invalid)?;
                let older = self.current.cross_certificates.iter().cloned();
                let links = [link].into_iter().chain(older).take(KEPT_CROSS_CERTIFICATES);
                let generation = Generation { secret, cross_certificates: links.collect() };
                self.earlier.retain(|known| known.secret != generation.secret);
                self.later.retain(|known| known.secret != generation.secret);
                self.later.push(generation);
            }
            RotationStep::Use => {
                let next = self.later.pop_if(|newest| newest.secret == secret);
                self.earlier
                    .push(std::mem::replace(&mut self.current, next.ok_or_else(overtaken)?));
                self.earlier.append(&mut self.later);
            }
            RotationStep::Retire if is_current => {
                self.retired.extend(self.earlier.drain(..).map(|old| old.secret.digest()));
            }
            RotationStep::Retire => return Err(overtaken()),
        }
        Ok(())
    }
}
