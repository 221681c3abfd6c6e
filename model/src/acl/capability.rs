//! The things that a policy can allow.

use crate::block::words;

words! {
    /// Something that a policy can allow.
    pub enum Capability {
        /// Denies everything in the scope, whatever else is granted.
        Deny = "deny",
        /// Read access.
        Read = "read",
        /// Write access.
        Write = "write",
        /// To list what is in the scope.
        List = "list",
        /// To delete variables.
        Destroy = "destroy",
        /// To delete a node pool.
        Delete = "delete",
        /// To mount a host volume for reading.
        MountReadOnly = "mount-readonly",
        /// To mount a host volume for writing.
        MountReadWrite = "mount-readwrite",
        /// To save a snapshot.
        SnapshotSave = "snapshot-save",
        /// To list root keys.
        KeyringRead = "keyring-read",
        /// To make a new root key.
        KeyringRotate = "keyring-rotate",
        /// To remove a root key.
        KeyringDelete = "keyring-delete",
        /// To see which jobs there are.
        ListJobs = "list-jobs",
        /// To have a job file read.
        ParseJob = "parse-job",
        /// To see a job and its allocations, evaluations, deployments and services.
        ReadJob = "read-job",
        /// To change jobs and steer their deployments in every way.
        SubmitJob = "submit-job",
        /// To register a job.
        RegisterJob = "register-job",
        /// To go back to a version.
        RevertJob = "revert-job",
        /// To stop a job.
        DeregisterJob = "deregister-job",
        /// To stop and purge a job.
        PurgeJob = "purge-job",
        /// To have a job evaluated.
        EvaluateJob = "evaluate-job",
        /// To plan a job.
        PlanJob = "plan-job",
        /// To tag versions.
        TagJobVersion = "tag-job-version",
        /// To mark versions as stable.
        StableJob = "stable-job",
        /// To dispatch parameterized jobs.
        DispatchJob = "dispatch-job",
        /// To launch a periodic job early.
        ForcePeriodicJob = "force-periodic-job",
        /// To change a group's count.
        ScaleJob = "scale-job",
        /// To see a job's counts.
        ReadJobScaling = "read-job-scaling",
        /// To list scaling policies.
        ListScalingPolicies = "list-scaling-policies",
        /// To read a scaling policy.
        ReadScalingPolicy = "read-scaling-policy",
        /// To fail a deployment.
        FailDeployment = "fail-deployment",
        /// To pause and resume a deployment.
        PauseDeployment = "pause-deployment",
        /// To promote canaries.
        PromoteDeployment = "promote-deployment",
        /// To unblock a deployment.
        UnblockDeployment = "unblock-deployment",
        /// To set the health of a deployment's allocations.
        JudgeAllocs = "set-alloc-health-deployment",
        /// To read tasks' output.
        ReadLogs = "read-logs",
        /// To read allocations' files, logs included.
        ReadFs = "read-fs",
        /// To run commands in tasks.
        AllocExec = "alloc-exec",
        /// To run commands in tasks that are not isolated from their node.
        AllocNodeExec = "alloc-node-exec",
        /// To signal, restart and stop allocations.
        AllocLifecycle = "alloc-lifecycle",
        /// To remove an ended allocation's files.
        CollectAlloc = "gc-allocation",
    }
}

impl Capability {
    /// Whether holding this capability also grants `other`.
    pub fn includes(self, other: Self) -> bool {
        use Capability::*;
        self == other
            || match self {
                SubmitJob => matches!(
                    other,
                    ParseJob
                        | RegisterJob
                        | RevertJob
                        | DeregisterJob
                        | PurgeJob
                        | EvaluateJob
                        | PlanJob
                        | TagJobVersion
                        | StableJob
                        | ForcePeriodicJob
                        | ScaleJob
                        | FailDeployment
                        | PauseDeployment
                        | PromoteDeployment
                        | UnblockDeployment
                        | JudgeAllocs
                        | CollectAlloc
                ),
                RegisterJob => other == ParseJob,
                PurgeJob => other == DeregisterJob,
                DispatchJob => other == ForcePeriodicJob,
                ReadJob => {
                    matches!(other, ReadJobScaling | ListScalingPolicies | ReadScalingPolicy)
                }
                ReadFs => other == ReadLogs,
                MountReadWrite => other == MountReadOnly,
                Read | Write => other == List,
                _ => false,
            }
    }
}
