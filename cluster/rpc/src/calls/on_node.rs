//! What a node is asked about its allocations. A server has checked the permission by then.

use std::collections::BTreeMap;

use drover_model::job::Labels;
use drover_model::{AllocId, CheckResult, DeviceGroupStats, NodeId, Timestamp};

use crate::Permission::OfAlloc;
use crate::call::{calls, records};
use crate::{Permission, Route};
use drover_model::acl::Capability::{self, AllocLifecycle, ReadFs, ReadJob, ReadLogs};

calls! {
    /// Lists a folder of an allocation.
    ListFiles "fs.list" {
        /// The allocation.
        alloc: AllocId,
        /// The folder, within the allocation's.
        path: String,
    } -> Vec<FileEntry>, |call| (Route::Alloc(call.alloc), OfAlloc(call.alloc, ReadFs));

    /// Describes a file of an allocation.
    StatFile "fs.stat" {
        /// The allocation.
        alloc: AllocId,
        /// The file, within the allocation's folder.
        path: String,
    } -> FileEntry, |call| (Route::Alloc(call.alloc), OfAlloc(call.alloc, ReadFs));

    /// Streams a file of an allocation.
    ReadFile "fs.read" {
        /// The allocation.
        alloc: AllocId,
        /// The file, within the allocation's folder.
        path: String;
        /// Where to begin, and whether to wait for more at the end.
        span: Span,
        /// The most bytes to send.
        limit: Option<u64>,
    } -> Chunk, |call| (Route::Alloc(call.alloc), OfAlloc(call.alloc, ReadFs));

    /// Streams a task's output. Following ends when the task has ended for good.
    ReadLog "fs.log" {
        /// The allocation.
        alloc: AllocId,
        /// The task.
        task: String;
        /// Whether to read standard error, not standard output.
        stderr: bool,
        /// Where to begin, and whether to wait for more at the end.
        span: Span,
    } -> Chunk, |call| (Route::Alloc(call.alloc), OfAlloc(call.alloc, ReadLogs));

    /// Streams a tar of an allocation's data, once that has ended.
    ExportDisk "alloc.disk" {
        /// The allocation.
        alloc: AllocId,
        /// The allocation that replaces it.
        #[serde(rename = "heir")]
        replacement: AllocId,
    } -> Chunk, |call| (Route::Alloc(call.alloc), Permission::Replacement(call.replacement, call.alloc));

    /// Sends a signal to tasks.
    SignalAlloc "alloc.signal" {
        /// The allocation.
        alloc: AllocId,
        /// The signal's name, such as `SIGHUP`.
        signal: String;
        /// The task; by default all that run.
        task: Option<String>,
    } -> (), |call| (Route::Alloc(call.alloc), OfAlloc(call.alloc, AllocLifecycle));

    /// Restarts tasks in place.
    RestartAlloc "alloc.restart" {
        /// The allocation.
        alloc: AllocId;
        /// The task; by default all that run.
        task: Option<String>,
        /// Whether the whole lifecycle runs again, with the tasks that have ended.
        all_tasks: bool,
    } -> (), |call| (Route::Alloc(call.alloc), OfAlloc(call.alloc, AllocLifecycle));

    /// Asks for the last results of an allocation's native checks.
    AllocChecks "alloc.checks" {
        /// The allocation.
        alloc: AllocId,
    } -> Vec<CheckReport>, |call| (Route::Alloc(call.alloc), OfAlloc(call.alloc, ReadJob));

    /// Asks what an allocation's tasks use.
    AllocUsage "alloc.usage" {
        /// The allocation.
        alloc: AllocId,
    } -> Vec<TaskUsage>, |call| (Route::Alloc(call.alloc), OfAlloc(call.alloc, ReadJob));

    /// Removes the folder of an allocation that has ended.
    CollectAlloc "alloc.collect" {
        /// The allocation.
        alloc: AllocId,
    } -> (), |call| (Route::Alloc(call.alloc), OfAlloc(call.alloc, Capability::CollectAlloc));

    /// Removes the folders of all a node's allocations that have ended.
    CollectOnNode "node.collect" {
        /// The node.
        node: NodeId,
    } -> (), |call| (Route::Node(call.node), Permission::WRITE_NODES);

    /// Asks what a node's machine uses.
    HostUsage "node.usage" {
        /// The node.
        node: NodeId,
    } -> MachineUsage, |call| (Route::Node(call.node), Permission::READ_NODES);

    /// Asks for a node's metadata.
    ReadNodeMeta "node.meta.read" {
        /// The node.
        node: NodeId,
    } -> NodeMeta, |call| (Route::Node(call.node), Permission::READ_NODES);

    /// Changes a node's metadata. The node keeps the changes on its disk.
    ApplyNodeMeta "node.meta.apply" {
        /// The node.
        node: NodeId,
        /// The new values; `None` unsets a key.
        changes: BTreeMap<String, Option<String>>,
    } -> NodeMeta, |call| (Route::Node(call.node), Permission::WRITE_NODES);
}

records! {
    /// A node's metadata, and where it comes from.
    NodeMeta {
        /// What constraints and tasks see.
        effective: Labels,
        /// What its settings say.
        configured: Labels,
        /// The changes made through `ApplyNodeMeta`; `None` hides a configured key.
        applied: BTreeMap<String, Option<String>>,
    }

    /// A file or a folder.
    FileEntry {
        /// The last part of its path.
        name: String,
        /// Its size in bytes.
        size: u64,
        /// Its type and permissions, as `stat` gives them.
        mode: u32,
        /// When it last changed.
        modified: Timestamp,
    }

    /// The part of a file or a log to read.
    Span {
        /// How many bytes from the start to begin.
        offset: u64,
        /// Whether `offset` counts back from the end.
        from_end: bool,
        /// Whether to wait for more at the end.
        follow: bool,
    }

    /// A piece of a file or a log.
    Chunk {
        /// The file that it is from.
        file: String,
        /// Where in that file it begins.
        offset: u64,
        /// The bytes.
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    }

    /// The last run of a native check.
    CheckReport {
        /// The check's name.
        check: String,
        /// Its service's name.
        service: String,
        /// That service's task, unless it is the group's.
        task: Option<String>,
        /// Whether deployments ignore this check (`on_update = "ignore"`).
        readiness_only: bool,
        /// What it showed.
        result: CheckResult,
    }

    /// What a running task's processes use.
    TaskUsage {
        /// The task.
        task: String,
        /// Resident memory, in bytes.
        memory_bytes: u64,
        /// Recent CPU usage, where 100 is one core.
        cpu_percent: f64,
        /// Recent CPU usage, in MHz.
        cpu_mhz: f64,
        /// The part of `cpu_percent` in the kernel.
        system_percent: f64,
        /// The usage of each of the task's processes, with the process id in `task`.
        processes: Vec<TaskUsage>,
        /// The statistics of its own devices.
        devices: Vec<DeviceGroupStats>,
    }

    /// What a machine uses.
    MachineUsage {
        /// All its memory, in bytes.
        memory_total: u64,
        /// The memory available to programs, in bytes.
        memory_available: u64,
        /// The memory that is not used even for caches, in bytes.
        memory_free: u64,
        /// Each core's recent usage, in percent: user time, then kernel time.
        cores: Vec<(f64, f64)>,
        /// The recent usage of all cores together, in MHz.
        cpu_mhz: f64,
        /// The size of the file system that holds allocations, in bytes.
        disk_size: u64,
        /// The bytes used on that file system.
        disk_used: u64,
        /// The bytes available to programs on that file system.
        disk_available: u64,
        /// How many of its inodes are used, in percent.
        inodes_percent: f64,
        /// Its device.
        disk_device: String,
        /// Where it is mounted.
        mount_point: String,
        /// The speed of one core, in MHz.
        core_mhz: f64,
        /// Seconds since the machine booted.
        uptime: u64,
        /// The statistics of all its devices.
        devices: Vec<DeviceGroupStats>,
    }
}
