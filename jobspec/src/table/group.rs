//! The `group` block and its parts.

use super::Kind::*;
use super::job::{AFFINITY, CONSTRAINT, DEPENDENCY, MIGRATE, RESCHEDULE, SPREAD, UPDATE};
use super::service::SERVICE;
use super::task::{SECRET, TASK, VAULT};
use super::{Block, Field, block, labelled, optional, plain, required};
use crate::lower::finish;

pub(super) static GROUP: Block = labelled(
    "Name",
    &[
        optional("count", "Count", Whole),
        optional("shutdown_delay", "ShutdownDelay", Duration),
        optional("max_client_disconnect", "MaxClientDisconnect", Duration),
        optional("stop_after_client_disconnect", "StopAfterClientDisconnect", Duration),
        optional("prevent_reschedule_on_lost", "PreventRescheduleOnLost", Flag),
        optional("meta", "Meta", LabelsOrMap),
        optional("dependency", "Dependencies", Many(&DEPENDENCY)),
        optional("constraint", "Constraints", Many(&CONSTRAINT)),
        optional("affinity", "Affinities", Many(&AFFINITY)),
        optional("job_affinity", "JobAffinities", Many(&JOB_AFFINITY)),
        optional("job_anti_affinity", "JobAntiAffinities", Many(&JOB_ANTI_AFFINITY)),
        optional("spread", "Spreads", Many(&SPREAD)),
        optional("network", "Networks", Many(&NETWORK)),
        optional("service", "Services", Many(&SERVICE)),
        optional("volume", "Volumes", Named(&VOLUME)),
        optional("ephemeral_disk", "EphemeralDisk", One(&EPHEMERAL_DISK)),
        optional("restart", "RestartPolicy", One(&RESTART)),
        optional("reschedule", "ReschedulePolicy", One(&RESCHEDULE)),
        optional("update", "Update", One(&UPDATE)),
        optional("migrate", "Migrate", One(&MIGRATE)),
        optional("disconnect", "Disconnect", One(&DISCONNECT)),
        optional("scaling", "Scaling", One(&SCALING)),
        optional("consul", "Consul", One(&CONSUL)),
        optional("vault", "vault", One(&VAULT)),
        optional("secret", "secret", Many(&SECRET)),
        optional("task", "Tasks", Many(&TASK)),
    ],
);

static NEAR_A_JOB: [Field; 4] = [
    optional("job", "Job", Text),
    optional("group", "Group", Text),
    optional("attribute", "Attribute", Text),
    optional("weight", "Weight", Whole),
];

// Two blocks, so that each has its row in the manual.
static JOB_AFFINITY: Block = block(&NEAR_A_JOB);
static JOB_ANTI_AFFINITY: Block = block(&NEAR_A_JOB);

pub(super) static NETWORK: Block = block(&[
    plain("mode", "Mode", Text),
    plain("hostname", "Hostname", Text),
    plain("device", "Device", Text),
    plain("cidr", "CIDR", Text),
    plain("ip", "IP", Text),
    optional("mbits", "MBits", Whole),
    optional("port", "port", Many(&PORT)),
    optional("reserved_ports", "ReservedPorts", Many(&PORT)),
    optional("dns", "DNS", One(&DNS)),
    optional("cni", "CNI", One(&CNI)),
])
.then(finish::network);

static PORT: Block = labelled(
    "Label",
    &[
        plain("static", "Value", Whole),
        plain("to", "To", Whole),
        plain("host_network", "HostNetwork", Text),
        plain("ignore_collision", "IgnoreCollision", Flag),
    ],
);

static DNS: Block = block(&[
    optional("servers", "Servers", Texts),
    optional("searches", "Searches", Texts),
    optional("options", "Options", Texts),
]);

static CNI: Block = block(&[optional("args", "Args", Map)]);

static VOLUME: Block = labelled(
    "Name",
    &[
        plain("type", "Type", Text),
        plain("source", "Source", Text),
        plain("read_only", "ReadOnly", Flag),
        plain("per_alloc", "PerAlloc", Flag),
        plain("sticky", "Sticky", Flag),
        plain("access_mode", "AccessMode", Text),
        plain("attachment_mode", "AttachmentMode", Text),
        optional("mount_options", "MountOptions", One(&MOUNT_OPTIONS)),
    ],
);

static MOUNT_OPTIONS: Block =
    block(&[plain("fs_type", "FSType", Text), optional("mount_flags", "MountFlags", Texts)]);

static EPHEMERAL_DISK: Block = block(&[
    optional("size", "SizeMB", Whole),
    optional("sticky", "Sticky", Flag),
    optional("migrate", "Migrate", Flag),
]);

pub(super) static RESTART: Block = block(&[
    optional("attempts", "Attempts", Whole),
    optional("interval", "Interval", Duration),
    optional("delay", "Delay", Duration),
    optional("mode", "Mode", Text),
    optional("render_templates", "RenderTemplates", Flag),
]);

static DISCONNECT: Block = block(&[
    optional("lost_after", "LostAfter", Duration),
    optional("replace", "Replace", Flag),
    optional("reconcile", "Reconcile", Text),
    optional("stop_on_client_after", "StopOnClientAfter", Duration),
]);

static SCALING: Block = block(&[
    optional("min", "Min", Whole),
    required("max", "Max", Whole),
    optional("enabled", "Enabled", Flag),
    optional("type", "Type", Text),
    optional("policy", "Policy", Opaque),
])
.then(finish::scaling);

pub(super) static CONSUL: Block = block(&[
    plain("cluster", "Cluster", Text),
    plain("namespace", "Namespace", Text),
    plain("partition", "Partition", Text),
]);
