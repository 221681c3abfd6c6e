//! What an operator decides about scheduling in a region.

use crate::Index;
use crate::block::{block, words};
use crate::job::JobType;

words! {
    /// Which of two nodes with room is preferred.
    pub enum Algorithm {
        /// The fuller node, which leaves whole nodes free.
        Binpack = "binpack",
        /// The emptier node.
        Spread = "spread",
    }
}

block! {
    /// What an operator decides about scheduling in a region.
    pub struct SchedulerConfig {
        /// Which of two nodes with room is preferred.
        algorithm "SchedulerAlgorithm": Algorithm = Algorithm::Binpack,
        /// Which types of job may evict less urgent ones.
        preemption "PreemptionConfig": PreemptionConfig = PreemptionConfig::default(),
        /// Whether tasks may use their `memory_max`.
        memory_oversubscription "MemoryOversubscriptionEnabled": bool,
        /// Whether only management tokens may register, dispatch or scale jobs.
        reject_job_registration "RejectJobRegistration": bool,
        /// Whether evaluations are left waiting.
        pause_eval_broker "PauseEvalBroker": bool,
        /// The index of the write that first stored it.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
    }
}

block! {
    /// Which types of job may evict less urgent ones.
    pub struct PreemptionConfig {
        /// System jobs.
        system "SystemSchedulerEnabled": bool = true,
        /// Sysbatch jobs.
        sysbatch "SysBatchSchedulerEnabled": bool,
        /// Batch jobs.
        batch "BatchSchedulerEnabled": bool,
        /// Service jobs.
        service "ServiceSchedulerEnabled": bool,
    }
}

impl PreemptionConfig {
    /// Whether jobs of this type may preempt others.
    pub fn allows(&self, kind: JobType) -> bool {
        match kind {
            JobType::System => self.system,
            JobType::SysBatch => self.sysbatch,
            JobType::Batch => self.batch,
            JobType::Service => self.service,
        }
    }
}
