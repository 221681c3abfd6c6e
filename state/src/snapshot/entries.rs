//! Which entries a snapshot has, and how a state is made of them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use drover_model::acl::{OneTimeToken, Token};
use drover_model::{
    AllocId, Allocation, Deployment, Evaluation, Index, JobRecord, JobVersion, Node, NodeId,
    RequestId, SchedulerConfig, Secret, ServiceRegistration, Timestamp, tables,
};
use serde::{Deserialize, Serialize};

use crate::command::{Clock, Cluster, RestorePiece};
use crate::tables::{Access, Fingerprint, Serial};
use crate::{Applied, FormatError, State};

type Put<'a> = &'a mut dyn FnMut(Entry<'_>) -> Result<(), FormatError>;

/// A state that is being read.
#[derive(Default)]
pub(super) struct Restorer {
    state: State,
    versions: HashMap<Index, Arc<JobVersion>>,
    serials: Vec<(AllocId, Serial)>,
}

macro_rules! entries {
    ($($variant:ident($record:ty) $field:ident $topic:ident $details:tt)*) => {
        #[derive(Serialize, Deserialize)]
        #[expect(clippy::large_enum_variant, reason = "nearly all entries are of the large kind")]
        pub(super) enum Entry<'a> {
            $($variant(Arc<$record>),)*
            Index(Index),
            AheadOfLog(u64),
            RewoundAt(Index),
            Cluster(Cluster),
            Clock(Clock),
            SchedulerConfig(Arc<SchedulerConfig>),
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
            Token(Arc<Token>, Cow<'a, Secret>),
            #[serde(rename = "Ticket")]
            OneTimeToken(Fingerprint, OneTimeToken),
            BootstrappedAt(Index),
            End,
        }

        impl State {
            /// Gives `put` all of the state. A field that is added must be named here, or this does not compile.
            pub(super) fn each_entry(&self, put: Put<'_>) -> Result<(), FormatError> {
                let Self {
                    $($field,)*
                    index, ahead_of_log, rewound_at, cluster, clock, scheduler_config, jobs, nodes,
                    node_secrets, revoked_nodes, allocs, evals, deployments, services, requests,
                    restoring, tokens, access: Access { secrets, one_time_tokens, bootstrapped_at, by_secret: _ },
                    // These are derived from the others.
                    revision: _, serials: _, next_serial: _, by_job: _, by_node: _, services_by_alloc: _,
                    evals_by_age: _, deployments_by_age: _, system_jobs: _, restored_at: _,
                    pool_counts: _, quota_usages: _, anti_affinities: _, dependents: _,
                } = self;
                put(Entry::Index(*index))?;
                put(Entry::AheadOfLog(*ahead_of_log))?;
                put(Entry::RewoundAt(*rewound_at))?;
                cluster.clone().into_iter().try_for_each(|it| put(Entry::Cluster(it)))?;
                clock.iter().try_for_each(|it| put(Entry::Clock(*it)))?;
                put(Entry::SchedulerConfig(Arc::clone(scheduler_config)))?;
                $($field.0.range(..).try_for_each(|it| put(Entry::$variant(Arc::clone(it))))?;)*
                let mut versions: HashSet<Index> = HashSet::new();
                for job in jobs.range(..) {
                    versions.extend(job.versions().map(|version| version.spec.index));
                    put(Entry::Job(Arc::clone(job)))?;
                }
                for (node, secret) in node_secrets.iter().filter_map(|(id, it)| Some((nodes.get(id)?, it))) {
                    put(Entry::Node(Arc::clone(node), Cow::Borrowed(secret)))?;
                }
                for (id, (until, secret)) in revoked_nodes {
                    put(Entry::RevokedNode(*id, *until, Cow::Borrowed(secret)))?;
                }
                for alloc in allocs.range(..) {
                    if versions.insert(alloc.spec.index) {
                        put(Entry::Version(Arc::clone(&alloc.spec)))?;
                    }
                    put(Entry::Alloc(alloc.detached()))?;
                }
                evals.range(..).try_for_each(|it| put(Entry::Eval(Arc::clone(it))))?;
                deployments.range(..).try_for_each(|it| put(Entry::Deployment(Arc::clone(it))))?;
                services.range(..).try_for_each(|it| put(Entry::Service(Arc::clone(it))))?;
                requests.iter().try_for_each(|it| put(Entry::Request(it.0, Cow::Borrowed(&it.1))))?;
                restoring.iter().try_for_each(|it| put(Entry::Restoring(Arc::clone(it))))?;
                for (token, secret) in tokens.range(..).zip(secrets.values()) {
                    put(Entry::Token(Arc::clone(token), Cow::Borrowed(secret)))?;
                }
                one_time_tokens.iter().try_for_each(|(key, it)| put(Entry::OneTimeToken(*key, it.clone())))?;
                put(Entry::BootstrappedAt(*bootstrapped_at))?;
                put(Entry::End)
            }
        }

        impl Restorer {
            pub(super) fn add(&mut self, entry: Entry<'static>) -> Result<(), FormatError> {
                let state = &mut self.state;
                match entry {
                    $(Entry::$variant(record) => drop(state.$field.put(record, state.index)),)*
                    // Every later write adds to these.
                    Entry::Index(Index(number)) | Entry::AheadOfLog(number) if number >= 1 << 62 => {
                        return Err(FormatError::damaged("no log is as long as it claims"));
                    }
                    Entry::Index(index) => {
                        state.index = index;
                        state.restored_at = index;
                    }
                    Entry::AheadOfLog(ahead) => state.ahead_of_log = ahead,
                    Entry::RewoundAt(index) => state.rewound_at = index,
                    Entry::Cluster(cluster) => state.cluster = Some(cluster),
                    Entry::Clock(clock) => state.clock = Some(clock),
                    Entry::SchedulerConfig(config) => state.scheduler_config = config,
                    Entry::Job(job) => {
                        self.versions.extend(job.versions().map(|it| (it.spec.index, Arc::clone(&it.spec))));
                        state.put_job(job);
                    }
                    Entry::Version(spec) => drop(self.versions.insert(spec.index, spec)),
                    Entry::Node(node, secret) => {
                        state.node_secrets.insert(node.id, secret.into_owned());
                        state.put_node(node);
                    }
                    Entry::RevokedNode(id, until, secret) => {
                        state.revoked_nodes.insert(id, (until, secret.into_owned()));
                    }
                    Entry::Alloc(alloc) => self.add_alloc(alloc)?,
                    Entry::Eval(eval) => drop(state.put_eval(eval)),
                    Entry::Deployment(deployment) => drop(state.put_deployment(deployment)),
                    Entry::Service(instance) => drop(state.put_service(instance)),
                    Entry::Request(id, applied) => state.requests.push_back(Arc::new((id, applied.into_owned()))),
                    Entry::Restoring(piece) => state.restoring.push_back(piece),
                    Entry::Token(token, secret) => drop(state.put_token(token, secret.into_owned())),
                    Entry::OneTimeToken(key, one_time_token) => drop(state.access.one_time_tokens.insert(key, one_time_token)),
                    Entry::BootstrappedAt(index) => state.access.bootstrapped_at = index,
                    Entry::End => {}
                }
                Ok(())
            }
        }
    };
}

tables!(records => entries);

impl Restorer {
    fn add_alloc(&mut self, alloc: Allocation<Index>) -> Result<(), FormatError> {
        let id = alloc.id;
        let missing = || FormatError::Damaged(format!("the job of allocation {id} is missing"));
        let spec = self.versions.get(&alloc.spec).cloned().ok_or_else(missing)?;
        self.serials.push((id, self.state.restore_alloc(Arc::new(alloc.with_spec(spec)))));
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<State, FormatError> {
        let twice = |id| FormatError::Damaged(format!("allocation {id} is there twice"));
        self.state.index_allocs(self.serials).map_err(twice)?;
        self.state.recount_quotas();
        Ok(self.state)
    }
}
