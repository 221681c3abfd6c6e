//! The server's replica of the log, once it is part of a cluster.

use std::sync::Arc;

use drover_model::{RequestId, Secret, Timestamp};
use drover_rpc::{CallError, ErrorKind};
use drover_state::raft::{self, ProposeError, ReadError, ServerId, Status};
use drover_state::{Applied, ApplyError, Command, Request, Rules, Store};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use crate::admission::Admitted;
use crate::cluster::{Directory, Feature};
use crate::leader::TermClock;

/// An entry that no message can carry to the followers would hold up all that come after it.
const MAX_ENTRY_BYTES: usize = drover_rpc::MAX_CALL_BYTES as usize - (2 << 20);

pub(crate) type Replica = raft::Replica<Result<Applied, ApplyError>>;

pub(crate) struct Log {
    replica: watch::Sender<Option<Replica>>,
    directory: Arc<Directory>,
    pub(crate) store: Store,
    pub(crate) opened: std::time::Instant,
    pub(crate) clock: TermClock,
}

pub(crate) fn no_leader(cause: impl std::fmt::Display) -> CallError {
    CallError::new(ErrorKind::NoLeader, format!("No cluster leader: {cause}"))
}

impl Log {
    pub(crate) fn new(directory: Arc<Directory>, store: Store) -> Self {
        Self {
            replica: watch::Sender::new(None),
            directory,
            store,
            opened: std::time::Instant::now(),
            clock: TermClock::default(),
        }
    }

    /// The latest rules that all servers of the region know.
    pub(crate) fn rules(&self) -> Rules {
        const V0_2: Feature = Feature::new("applying commands by the rules of 0.2", [0, 2, 0]);
        self.supports(&V0_2).map_or(Rules::V0_1, |()| Rules::V0_2)
    }

    /// Fails, naming the older servers, unless all in the region are new enough for `feature`.
    pub(crate) fn supports(&self, feature: &Feature) -> Result<(), CallError> {
        feature.check_among(&self.directory, &self.members())
    }

    pub(crate) fn set(&self, replica: Replica) {
        self.replica.send_replace(Some(replica));
    }

    pub(crate) fn replica(&self) -> Result<Replica, CallError> {
        self.replica
            .borrow()
            .clone()
            .ok_or_else(|| no_leader("this server is not yet part of a cluster"))
    }

    /// Waits until there is a replica.
    pub(crate) async fn status(&self) -> watch::Receiver<Status> {
        let mut replica = self.replica.subscribe();
        loop {
            if let Some(status) = replica.borrow_and_update().as_ref().map(Replica::status) {
                return status;
            }
            let _never_closed = replica.changed().await;
        }
    }

    pub(crate) fn leader(&self) -> Option<ServerId> {
        self.replica.borrow().as_ref()?.status().borrow().leader
    }

    pub(crate) fn progress(&self) -> raft::LogProgress {
        self.replica.borrow().as_ref().map(Replica::progress).unwrap_or_default()
    }

    pub(crate) fn members(&self) -> Arc<raft::Members> {
        self.replica
            .borrow()
            .as_ref()
            .map_or_else(Arc::default, |replica| Arc::clone(&replica.status().borrow().members))
    }

    /// Applies `command` once, however often it is sent under `id`.
    pub(crate) async fn write(
        &self,
        id: Option<RequestId>,
        command: impl Into<Command>,
    ) -> Result<Applied, CallError> {
        self.propose(request(id, command.into())).await?.map_err(refusal)
    }

    /// Applies what the leader of `term` has decided, unless another leads by then.
    pub(crate) async fn decide(
        &self,
        term: u64,
        command: impl Into<Command>,
    ) -> Result<Applied, CallError> {
        self.propose(request(None, command.into()).fenced(term)).await?.map_err(refusal)
    }

    /// Refuses any command that can add a job version, so that none can bypass admission.
    pub(crate) async fn propose(
        &self,
        request: Request,
    ) -> Result<Result<Applied, ApplyError>, CallError> {
        if request.command.needs_admission() {
            return Err(CallError::internal(
                "a new version of a job has not been through admission",
            ));
        }
        self.append(request).await
    }

    pub(crate) async fn propose_admitted(
        &self,
        admitted: Admitted,
    ) -> Result<Result<Applied, ApplyError>, CallError> {
        self.append(admitted.into_request()).await
    }

    async fn append(&self, mut request: Request) -> Result<Result<Applied, ApplyError>, CallError> {
        request.rules = request.rules.min(self.rules());
        if let Some(time) = self.clock.time().filter(|_| request.leader_time.is_none()) {
            request.time = time.wall;
            request.leader_time = Some(time.leader_time());
        }
        let entry = request.to_entry().map_err(CallError::internal)?;
        drop(request);
        if entry.len() > MAX_ENTRY_BYTES {
            return Err(CallError::invalid(format!(
                "the write takes {} bytes in the log, and the limit is {MAX_ENTRY_BYTES}",
                entry.len()
            )));
        }
        let (_, outcome) = self.replica()?.propose(entry).await.map_err(unacknowledged)?;
        Ok(outcome)
    }

    pub(crate) async fn read_barrier(&self) -> Result<(), CallError> {
        self.replica()?.read_barrier().await.map_err(|error| match error {
            ReadError::Busy => CallError::new(ErrorKind::Busy, error),
            _ => no_leader(error),
        })
    }

    pub(crate) async fn shutdown(&self) {
        if let Ok(replica) = self.replica() {
            replica.shutdown().await;
        }
    }

    pub(crate) fn abandon(&self) {
        self.replica.send_replace(None);
    }
}

pub(crate) fn request(id: Option<RequestId>, command: Command) -> Request {
    Request::new(
        id.unwrap_or_else(|| RequestId::random(&mut rand::rng())),
        Timestamp::now(),
        command,
    )
}

/// A hash of the request id: the same on every retry, but revealing nothing about the id.
pub(crate) fn derived(request: Option<RequestId>, purpose: &str) -> u128 {
    let seed = request.map_or_else(rand::random, RequestId::as_u128);
    let digest = Sha256::new().chain_update(purpose).chain_update(seed.to_be_bytes()).finalize();
    digest.iter().take(16).fold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

/// Like [`derived`], but formatted as a secret.
pub(crate) fn derived_secret(request: Option<RequestId>, purpose: &str) -> Secret {
    Secret::new(RequestId::from_u128(derived(request, purpose)).to_string())
}

pub(crate) fn unacknowledged(error: ProposeError) -> CallError {
    match error {
        ProposeError::Busy => CallError::new(ErrorKind::Busy, error),
        ProposeError::Refused { .. } => CallError::invalid(error),
        _ => no_leader(error),
    }
}

pub(crate) fn refusal(error: ApplyError) -> CallError {
    use ApplyError::{
        NoSuchAlloc, NoSuchDeployment, NoSuchJob, NoSuchNode, StaleTerm, WrongNodeSecret,
    };
    match error {
        ApplyError::Missing { .. }
        | NoSuchJob(_)
        | NoSuchNode(_)
        | NoSuchAlloc(_)
        | NoSuchDeployment(_) => CallError::not_found(error),
        WrongNodeSecret(_) => CallError::new(ErrorKind::Denied, error),
        ApplyError::SpentOneTimeToken => CallError::denied(error),
        StaleTerm { .. } => no_leader(error),
        _ => CallError::invalid(error),
    }
}
