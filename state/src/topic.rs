//! The parts of the state that can be watched, and the index that each is at.

use drover_model::{
    AllocId, Change, DeploymentId, EvalId, Index, JobKey, NodeId, Record, VariableKey, tables,
};

use crate::State;

macro_rules! topics {
    (
        { $($indexed_variant:ident($indexed:ty) $indexed_field:ident $indexed_topic:ident $key:tt)* }
        $($variant:ident($record:ty) $field:ident $topic:ident $details:tt)*
    ) => {
        /// A part of the state that a reader can wait on.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Topic {
            $(#[doc = concat!("The table `", stringify!($indexed_field), "`.")] $indexed_topic,)*
            $(#[doc = concat!("The table `", stringify!($field), "`.")] $topic,)*
            /// One job's versions and status.
            Job(JobKey),
            /// One job's summary.
            JobSummary(JobKey),
            /// One job's allocations.
            JobAllocs(JobKey),
            /// One job's evaluations.
            JobEvals(JobKey),
            /// One job's deployments.
            JobDeployments(JobKey),
            /// One node.
            Node(NodeId),
            /// One node's allocations.
            NodeAllocs(NodeId),
            /// What one node is to run, which its own reports do not change.
            NodeWork(NodeId),
            /// One allocation.
            Alloc(AllocId),
            /// One evaluation.
            Eval(EvalId),
            /// One deployment.
            Deployment(DeploymentId),
            /// One variable.
            Variable(VariableKey),
            /// The quotas, and what counts against them.
            QuotaUsage,
            /// The region's scheduler configuration.
            SchedulerConfig,
            /// Every policy, role and token.
            Access,
            /// What regions share: the tokens, and each table that [`Record::IS_GLOBAL`].
            Global,
        }

        impl Topic {
            /// Calls `each` with the topics that `change` is part of. A reset, part of all, has none.
            pub(crate) fn of(change: &Change, mut each: impl FnMut(Self)) {
                match change {
                    $(Change::$indexed_variant(_) => each(Self::$indexed_topic),)*
                    $(Change::$variant(_) => {
                        each(Self::$topic);
                        if <$record>::IS_GLOBAL {
                            each(Self::Global);
                        }
                    })*
                    Change::SchedulerConfig(_) => each(Self::SchedulerConfig),
                    Change::SlotFreed(node) => each(Self::NodeWork(*node)),
                    Change::QuotaUsage => each(Self::QuotaUsage),
                    Change::Clock | Change::Reset => {}
                }
                Self::beside_the_table(change, each);
            }
        }

        impl State {
            /// The last write that changed `topic`, or a later one. It never falls, and is at least 1.
            ///
            /// A missing record has its table's index, which is at least that of its removal.
            pub fn index_of(&self, topic: &Topic) -> Index {
                let of_job = |key| self.by_job.get::<JobKey>(key);
                let on_node = |id| self.by_node.get::<NodeId>(id);
                let index = match topic {
                    $(Topic::$indexed_topic => self.$indexed_field.index,)*
                    $(Topic::$topic => self.$field.0.index,)*
                    Topic::Job(key) => self.job(key).map_or(self.jobs.index, |it| it.modify_index),
                    Topic::JobSummary(key) => self.job(key).map_or(self.jobs.index, |it| it.summary_index),
                    Topic::JobAllocs(key) => of_job(key).map_or(self.allocs.index, |of| of.allocs_index),
                    Topic::JobEvals(key) => of_job(key).map_or(self.evals.index, |of| of.evals_index),
                    Topic::JobDeployments(key) => {
                        of_job(key).map_or(self.deployments.index, |of| of.deployments_index)
                    }
                    Topic::Node(id) => self.node(*id).map_or(self.nodes.index, |it| it.modify_index),
                    Topic::NodeAllocs(id) => on_node(id).map_or(self.allocs.index, |on| on.allocs_index),
                    Topic::NodeWork(id) => on_node(id).map_or(self.allocs.index, |on| on.work_index),
                    Topic::Alloc(id) => self.alloc(*id).map_or(self.allocs.index, |it| it.modify_index),
                    Topic::Eval(id) => self.eval(*id).map_or(self.evals.index, |it| it.modify_index),
                    Topic::Deployment(id) => {
                        self.deployment(*id).map_or(self.deployments.index, |it| it.modify_index)
                    }
                    Topic::Variable(key) => {
                        self.variable(key).map_or(self.variables.0.index, |it| it.modify_index)
                    }
                    Topic::QuotaUsage => self.quota_usages.index.max(self.quotas.0.index),
                    Topic::SchedulerConfig => self.scheduler_config.modify_index,
                    Topic::Access => self.tokens.index.max(self.policies.0.index).max(self.roles.0.index),
                    Topic::Global => [$((<$record>::IS_GLOBAL, self.$field.0.index)),*]
                        .into_iter()
                        .filter_map(|(is_global, index)| is_global.then_some(index))
                        .fold(self.tokens.index, Index::max),
                };
                index.max(self.restored_at).max(Index(1))
            }
        }
    };
}

tables!(groups => topics);

impl Topic {
    /// The topics that are narrower or wider than the table of `change`. Most tables have none.
    fn beside_the_table(change: &Change, mut each: impl FnMut(Self)) {
        match change {
            Change::Job(delta) => {
                each(Self::Job(delta.latest().job().key()));
                each(Self::JobSummary(delta.latest().job().key()));
            }
            Change::Node(delta) => each(Self::Node(delta.latest().id)),
            Change::Alloc(delta) => {
                let alloc = delta.latest();
                each(Self::Alloc(alloc.id));
                each(Self::JobAllocs(alloc.job().key()));
                each(Self::NodeAllocs(alloc.node_id));
                if delta.after().is_none_or(|after| after.desired_index == after.modify_index) {
                    each(Self::NodeWork(alloc.node_id));
                }
            }
            Change::Eval(delta) => {
                each(Self::Eval(delta.latest().id));
                each(Self::JobEvals(delta.latest().job.clone()));
            }
            Change::Deployment(delta) => {
                each(Self::Deployment(delta.latest().id));
                each(Self::JobDeployments(delta.latest().job.clone()));
            }
            Change::Token(_) => [Self::Access, Self::Global].into_iter().for_each(each),
            Change::Policy(_) | Change::Role(_) => each(Self::Access),
            Change::Quota(_) => each(Self::QuotaUsage),
            Change::Variable(delta) => each(Self::Variable(delta.latest().key.clone())),
            _ => {}
        }
    }
}
