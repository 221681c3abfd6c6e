//! The whole state as a stream of records.
//!
//! The stream is a byte for the format version, then records, the last of which is an end mark.
//! A record is its length in four bytes, big-endian, and then CBOR with named fields.
//! Each version of a job is written once, before the allocations that name it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::sync::{Arc, mpsc};
use std::thread;

use drover_model::acl::{Policy, Role, Ticket, Token};
use drover_model::{
    Allocation, Deployment, Evaluation, Index, JobRecord, JobVersion, NamespaceRecord, Node,
    NodeId, NodePool, RequestId, RootKey, SchedulerConfig, Secret, ServiceRegistration, Timestamp,
    Variable, cbor,
};
use serde::{Deserialize, Serialize};

use crate::command::{Clock, Cluster, RestorePiece};
use crate::tables::Fingerprint;
use crate::{Applied, State};

/// The version of the snapshot's and the log entries' format that this build writes.
pub(crate) const FORMAT_VERSION: u8 = 1;

/// Why stored state could not be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// A newer Drover wrote it.
    #[error(
        "the data has format version {0}, and this build reads up to {FORMAT_VERSION}; upgrade Drover"
    )]
    Newer(u8),
    /// It is damaged or cut short.
    #[error("the data is damaged: {0}")]
    Damaged(String),
    /// The destination failed.
    #[error("cannot write the data: {0}")]
    Write(String),
}

impl FormatError {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    fn unwritten(cause: impl ToString) -> Self {
        Self::Write(cause.to_string())
    }
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly all records are of the large kind")]
enum Record<'a> {
    Index(Index),
    AheadOfLog(u64),
    RewoundAt(Index),
    Cluster(Cluster),
    Clock(Clock),
    SchedulerConfig(Arc<SchedulerConfig>),
    Namespace(Arc<NamespaceRecord>),
    NodePool(Arc<NodePool>),
    Job(Arc<JobRecord>),
    /// A version that only allocations still refer to.
    Version(Arc<JobVersion>),
    Node(Arc<Node>, Cow<'a, Secret>),
    RevokedNode(NodeId, Timestamp, Cow<'a, Secret>),
    #[serde(rename = "A")]
    Alloc(Allocation<Index>),
    Eval(Arc<Evaluation>),
    Deployment(Arc<Deployment>),
    Service(Arc<ServiceRegistration>),
    Request(RequestId, Cow<'a, Applied>),
    Restoring(Arc<RestorePiece>),
    Policy(Arc<Policy>),
    Role(Arc<Role>),
    Token(Arc<Token>, Cow<'a, Secret>),
    Ticket(Fingerprint, Ticket),
    BootstrappedAt(Index),
    RootKey(Arc<RootKey>),
    Variable(Arc<Variable>),
    End,
}

pub(crate) fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), FormatError> {
    cbor::encode(value, bytes).map_err(FormatError::unwritten)
}

fn write_record(
    record: &Record<'_>,
    writer: &mut dyn Write,
    buffer: &mut Vec<u8>,
) -> Result<(), FormatError> {
    buffer.clear();
    encode(record, buffer)?;
    let length = u32::try_from(buffer.len()).map_err(FormatError::unwritten)?;
    writer
        .write_all(&length.to_be_bytes())
        .and_then(|()| writer.write_all(buffer))
        .map_err(FormatError::unwritten)
}

fn read_record(
    reader: &mut dyn Read,
    buffer: &mut Vec<u8>,
) -> Result<Record<'static>, FormatError> {
    let mut length = [0; 4];
    reader.read_exact(&mut length).map_err(FormatError::damaged)?;
    buffer.clear();
    // A damaged length takes no more memory than there are bytes.
    reader
        .take(u32::from_be_bytes(length).into())
        .read_to_end(buffer)
        .map_err(FormatError::damaged)?;
    cbor::decode(buffer).map_err(FormatError::damaged)
}

/// Decodes records a batch at a time, up to the end mark or the first error.
struct Batches<'a> {
    reader: &'a mut dyn Read,
    buffer: Vec<u8>,
    /// Set once there is no more.
    outcome: Option<Result<(), FormatError>>,
}

impl Iterator for Batches<'_> {
    type Item = Vec<Record<'static>>;

    fn next(&mut self) -> Option<Self::Item> {
        const BATCH: usize = 128;
        let mut batch = Vec::with_capacity(BATCH);
        while batch.len() < BATCH && self.outcome.is_none() {
            match read_record(self.reader, &mut self.buffer) {
                Ok(record) => {
                    self.outcome = matches!(record, Record::End).then_some(Ok(()));
                    batch.push(record);
                }
                Err(error) => self.outcome = Some(Err(error)),
            }
        }
        Some(batch).filter(|batch| !batch.is_empty())
    }
}

pub(crate) fn read_version(reader: &mut dyn Read) -> Result<(), FormatError> {
    let mut version = [0];
    reader.read_exact(&mut version).map_err(FormatError::damaged)?;
    match version[0] {
        FORMAT_VERSION => Ok(()),
        0 => Err(FormatError::Damaged("it has no format version".to_owned())),
        newer => Err(FormatError::Newer(newer)),
    }
}

impl State {
    /// Streams all of it to `writer`, which should be buffered.
    ///
    /// The stream has no checksum. The Raft log adds one, and so should whoever else stores it.
    pub fn write_snapshot(&self, mut writer: impl Write) -> Result<(), FormatError> {
        writer.write_all(&[FORMAT_VERSION]).map_err(FormatError::unwritten)?;
        let mut buffer = Vec::new();
        let mut put = |record: Record<'_>| write_record(&record, &mut writer, &mut buffer);
        put(Record::Index(self.index))?;
        put(Record::AheadOfLog(self.ahead_of_log))?;
        put(Record::RewoundAt(self.rewound_at))?;
        self.cluster.clone().map(Record::Cluster).map(&mut put).transpose()?;
        self.clock.map(Record::Clock).into_iter().try_for_each(&mut put)?;
        put(Record::SchedulerConfig(Arc::clone(&self.scheduler_config)))?;
        self.namespaces().cloned().map(Record::Namespace).try_for_each(&mut put)?;
        self.node_pools().cloned().map(Record::NodePool).try_for_each(&mut put)?;
        let mut versions: HashSet<Index> = HashSet::new();
        for job in self.jobs(..) {
            versions.extend(job.versions().map(|version| version.spec.index));
            put(Record::Job(Arc::clone(job)))?;
        }
        for (id, secret) in &self.node_secrets {
            self.node(*id)
                .map(|node| put(Record::Node(Arc::clone(node), Cow::Borrowed(secret))))
                .transpose()?;
        }
        for (id, (until, secret)) in &self.revoked_nodes {
            put(Record::RevokedNode(*id, *until, Cow::Borrowed(secret)))?;
        }
        for alloc in self.allocs() {
            if versions.insert(alloc.spec.index) {
                put(Record::Version(Arc::clone(&alloc.spec)))?;
            }
            put(Record::Alloc(alloc.detached()))?;
        }
        self.evals(..).cloned().map(Record::Eval).try_for_each(&mut put)?;
        self.deployments(..).cloned().map(Record::Deployment).try_for_each(&mut put)?;
        self.services().cloned().map(Record::Service).try_for_each(&mut put)?;
        self.requests
            .iter()
            .try_for_each(|outcome| put(Record::Request(outcome.0, Cow::Borrowed(&outcome.1))))?;
        self.restoring.iter().cloned().map(Record::Restoring).try_for_each(&mut put)?;
        self.policies().cloned().map(Record::Policy).try_for_each(&mut put)?;
        self.roles().cloned().map(Record::Role).try_for_each(&mut put)?;
        for (token, secret) in self.tokens().zip(self.access.secrets.values()) {
            put(Record::Token(Arc::clone(token), Cow::Borrowed(secret)))?;
        }
        self.access
            .tickets
            .iter()
            .try_for_each(|(key, ticket)| put(Record::Ticket(*key, ticket.clone())))?;
        put(Record::BootstrappedAt(self.access.bootstrapped_at))?;
        self.root_keys().cloned().map(Record::RootKey).try_for_each(&mut put)?;
        self.variables().cloned().map(Record::Variable).try_for_each(&mut put)?;
        put(Record::End)
    }

    /// Reads what [`State::write_snapshot`] wrote from `reader`, which should be buffered.
    ///
    /// This thread decodes the records while a second one fills the tables. If none can be started
    /// it does both, so that the result depends on nothing but the bytes.
    pub fn read_snapshot(mut reader: impl Read) -> Result<Self, FormatError> {
        Self::read_with(&mut reader, thread::Builder::new())
    }

    fn read_with(reader: &mut dyn Read, helper: thread::Builder) -> Result<Self, FormatError> {
        read_version(reader)?;
        let mut batches = Batches { reader, buffer: Vec::new(), outcome: None };
        let first = batches.next();
        let is_worth_a_thread = batches.outcome.is_none();
        let filled = thread::scope(|threads| {
            let (sender, decoded) = mpsc::sync_channel::<Vec<_>>(8);
            let fill = || Self::of_records(decoded.into_iter().flatten());
            let filler = is_worth_a_thread.then(|| helper.spawn_scoped(threads, fill));
            let mut all = first.into_iter().chain(&mut batches);
            let Some(Ok(filler)) = filler else { return Self::of_records(all.flatten()) };
            let _filler_tells_why = all.try_for_each(|batch| sender.send(batch));
            drop(sender);
            filler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        batches.outcome.unwrap_or(Ok(())).and(filled)
    }

    fn of_records(mut records: impl Iterator<Item = Record<'static>>) -> Result<Self, FormatError> {
        let mut state = Self::default();
        let mut versions: HashMap<Index, Arc<JobVersion>> = HashMap::new();
        let mut serials = Vec::new();
        loop {
            match records.next().ok_or_else(|| FormatError::damaged("it has no end"))? {
                // Every later write adds to these.
                Record::Index(Index(number)) | Record::AheadOfLog(number) if number >= 1 << 62 => {
                    return Err(FormatError::damaged("no log is as long as it claims"));
                }
                Record::Index(index) => (state.index, state.restored_at) = (index, index),
                Record::AheadOfLog(ahead) => state.ahead_of_log = ahead,
                Record::RewoundAt(index) => state.rewound_at = index,
                Record::Cluster(cluster) => state.cluster = Some(cluster),
                Record::Clock(clock) => state.clock = Some(clock),
                Record::SchedulerConfig(config) => state.scheduler_config = config,
                Record::Namespace(namespace) => drop(state.scopes.namespaces.put(
                    namespace.name.clone(),
                    namespace,
                    state.index,
                )),
                Record::NodePool(pool) => {
                    drop(state.scopes.pools.put(pool.name.clone(), pool, state.index))
                }
                Record::Restoring(piece) => state.restoring.push_back(piece),
                Record::Job(job) => {
                    versions.extend(
                        job.versions()
                            .map(|version| (version.spec.index, Arc::clone(&version.spec))),
                    );
                    state.put_job(job);
                }
                Record::Version(spec) => drop(versions.insert(spec.index, spec)),
                Record::Node(node, secret) => {
                    state.node_secrets.insert(node.id, secret.into_owned());
                    state.put_node(node);
                }
                Record::RevokedNode(id, until, secret) => {
                    state.revoked_nodes.insert(id, (until, secret.into_owned()));
                }
                Record::Alloc(alloc) => {
                    let missing = || {
                        FormatError::Damaged(format!(
                            "the job of allocation {} is missing",
                            alloc.id
                        ))
                    };
                    let spec = versions.get(&alloc.spec).cloned().ok_or_else(missing)?;
                    serials.push((alloc.id, state.restore_alloc(Arc::new(alloc.with_spec(spec)))));
                }
                Record::Eval(eval) => drop(state.put_eval(eval)),
                Record::Deployment(deployment) => drop(state.put_deployment(deployment)),
                Record::Service(instance) => drop(state.put_service(instance)),
                Record::Request(id, applied) => {
                    state.requests.push_back(Arc::new((id, applied.into_owned())))
                }
                Record::Policy(policy) => {
                    drop(state.access.policies.put(policy.name.clone(), policy, state.index))
                }
                Record::Role(role) => drop(state.access.roles.put(role.id, role, state.index)),
                Record::Token(token, secret) => drop(state.put_token(token, secret.into_owned())),
                Record::Ticket(key, ticket) => drop(state.access.tickets.insert(key, ticket)),
                Record::BootstrappedAt(index) => state.access.bootstrapped_at = index,
                Record::RootKey(key) => drop(state.root_keys.put(key.id, key, state.index)),
                Record::Variable(variable) => {
                    drop(state.variables.put(variable.key.clone(), variable, state.index))
                }
                Record::End => {
                    let twice =
                        |id| FormatError::Damaged(format!("allocation {id} is there twice"));
                    return state.index_allocs(serials).map(|()| state).map_err(twice);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use drover_model::testing;

    use super::*;

    #[test]
    fn a_snapshot_is_read_alike_when_no_thread_can_be_started() {
        let mut state = State::default();
        for node in (0..300).map(testing::node) {
            state.node_secrets.insert(node.id, Secret::new("secret"));
            state.put_node(Arc::new(node));
        }
        let mut bytes = Vec::new();
        state.write_snapshot(&mut bytes).unwrap();

        let impossible = || thread::Builder::new().stack_size(1 << 60);
        assert!(impossible().spawn(|| ()).is_err());
        assert_eq!(
            State::read_with(&mut &bytes[..], impossible()).unwrap().digest(),
            state.digest()
        );
    }
}
