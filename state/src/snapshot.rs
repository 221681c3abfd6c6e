//! The whole state as a stream of records.
//!
//! The stream is MessagePack with named fields: a format version, then records, then an end mark.
//! Each version of a job is written once, before the allocations that name it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::sync::Arc;

use drover_model::{
    Allocation, Deployment, Evaluation, Index, JobRecord, JobVersion, NamespaceRecord, Node,
    NodePool, RequestId, SchedulerConfig, Secret, ServiceRegistration,
};
use serde::{Deserialize, Serialize};

use crate::command::RestorePiece;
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

impl From<rmp_serde::decode::Error> for FormatError {
    fn from(error: rmp_serde::decode::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<rmp_serde::encode::Error> for FormatError {
    fn from(error: rmp_serde::encode::Error) -> Self {
        Self::Write(error.to_string())
    }
}

#[derive(Serialize, Deserialize)]
enum Record<'a> {
    Index(Index),
    AheadOfLog(u64),
    SchedulerConfig(Arc<SchedulerConfig>),
    Namespace(Arc<NamespaceRecord>),
    NodePool(Arc<NodePool>),
    Job(Arc<JobRecord>),
    /// A version that only allocations still refer to.
    Version(Arc<JobVersion>),
    Node(Arc<Node>, Cow<'a, Secret>),
    #[serde(rename = "A")]
    Alloc(Box<Allocation<Index>>),
    Eval(Arc<Evaluation>),
    Deployment(Arc<Deployment>),
    Service(Arc<ServiceRegistration>),
    Request(RequestId, Cow<'a, Applied>),
    Restoring(Arc<RestorePiece>),
    End,
}

pub(crate) fn read_version<R: Read>(reader: R) -> Result<(), FormatError> {
    match rmp_serde::from_read(reader)? {
        FORMAT_VERSION => Ok(()),
        0 => Err(FormatError::Damaged("it has no format version".to_owned())),
        newer => Err(FormatError::Newer(newer)),
    }
}

impl State {
    /// Streams all of it to `writer`, which should be buffered.
    pub fn write_snapshot(&self, mut writer: impl Write) -> Result<(), FormatError> {
        rmp_serde::encode::write(&mut writer, &FORMAT_VERSION)?;
        let mut put = |record: Record<'_>| rmp_serde::encode::write_named(&mut writer, &record);
        put(Record::Index(self.index))?;
        put(Record::AheadOfLog(self.ahead_of_log))?;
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
        for alloc in self.allocs(..) {
            if versions.insert(alloc.spec.index) {
                put(Record::Version(Arc::clone(&alloc.spec)))?;
            }
            put(Record::Alloc(Box::new(alloc.detached())))?;
        }
        self.evals(..).cloned().map(Record::Eval).try_for_each(&mut put)?;
        self.deployments(..).cloned().map(Record::Deployment).try_for_each(&mut put)?;
        self.services().cloned().map(Record::Service).try_for_each(&mut put)?;
        self.requests
            .oldest_first()
            .try_for_each(|(id, applied)| put(Record::Request(id, Cow::Borrowed(applied))))?;
        self.restoring.iter().cloned().map(Record::Restoring).try_for_each(&mut put)?;
        Ok(put(Record::End)?)
    }

    /// Reads what [`State::write_snapshot`] wrote from `reader`, which should be buffered.
    pub fn read_snapshot(mut reader: impl Read) -> Result<Self, FormatError> {
        read_version(&mut reader)?;
        let mut records = rmp_serde::Deserializer::new(reader);
        let mut state = Self::default();
        let mut versions: HashMap<Index, Arc<JobVersion>> = HashMap::new();
        loop {
            match Record::deserialize(&mut records)? {
                Record::Index(index) => (state.index, state.restored_at) = (index, index),
                Record::AheadOfLog(ahead) => state.ahead_of_log = ahead,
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
                Record::Alloc(alloc) => {
                    let missing = || {
                        FormatError::Damaged(format!(
                            "the job of allocation {} is missing",
                            alloc.id
                        ))
                    };
                    let spec = versions.get(&alloc.spec).cloned().ok_or_else(missing)?;
                    state.put_alloc(Arc::new(alloc.with_spec(spec)));
                }
                Record::Eval(eval) => drop(state.put_eval(eval)),
                Record::Deployment(deployment) => drop(state.put_deployment(deployment)),
                Record::Service(instance) => drop(state.put_service(instance)),
                Record::Request(id, applied) => state.requests.remember(id, applied.into_owned()),
                Record::End => return Ok(state),
            }
        }
    }
}
