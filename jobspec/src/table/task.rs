//! The `task` block and its parts.

use super::Kind::*;
use super::group::{CONSUL, NETWORK, RESTART};
use super::job::{AFFINITY, CONSTRAINT};
use super::service::SERVICE;
use super::{Block, block, labelled, optional, plain, preset, required};
use crate::lower::finish;

const FIVE_SECONDS: i64 = 5_000_000_000;

pub(super) static TASK: Block = labelled(
    "Name",
    &[
        plain("driver", "Driver", Text),
        plain("user", "User", Text),
        plain("leader", "Leader", Flag),
        plain("kill_signal", "KillSignal", Text),
        optional("kill_timeout", "KillTimeout", Duration),
        plain("shutdown_delay", "ShutdownDelay", Duration),
        plain("kind", "Kind", Text),
        optional("config", "Config", Opaque),
        optional("env", "Env", LabelsOrMap),
        optional("meta", "Meta", LabelsOrMap),
        optional("constraint", "Constraints", Many(&CONSTRAINT)),
        optional("affinity", "Affinities", Many(&AFFINITY)),
        optional("resources", "Resources", One(&RESOURCES)),
        optional("service", "Services", Many(&SERVICE)),
        optional("restart", "RestartPolicy", One(&RESTART)),
        optional("lifecycle", "Lifecycle", One(&LIFECYCLE)),
        optional("logs", "LogConfig", One(&LOGS)),
        optional("artifact", "Artifacts", Many(&ARTIFACT)),
        optional("template", "Templates", Many(&TEMPLATE)),
        optional("volume_mount", "VolumeMounts", Many(&VOLUME_MOUNT)),
        optional("dispatch_payload", "DispatchPayload", One(&DISPATCH_PAYLOAD)),
        optional("vault", "Vault", One(&VAULT)),
        optional("consul", "Consul", One(&CONSUL)),
        optional("identity", "Identities", Many(&IDENTITY)),
        optional("secret", "Secrets", Many(&SECRET)),
        optional("action", "Actions", Many(&ACTION)),
        optional("scaling", "ScalingPolicies", Many(&SCALING)),
        optional("csi_plugin", "CSIPluginConfig", One(&CSI_PLUGIN)),
        optional("schedule", "Schedule", One(&SCHEDULE)),
    ],
)
.then(finish::task);

pub(super) static RESOURCES: Block = block(&[
    optional("cpu", "CPU", Whole),
    optional("cores", "Cores", Whole),
    optional("memory", "MemoryMB", Whole),
    optional("memory_max", "MemoryMaxMB", Whole),
    optional("secrets", "SecretsMB", Whole),
    optional("disk", "DiskMB", Whole),
    optional("iops", "IOPS", Whole),
    optional("network", "Networks", Many(&NETWORK)),
    optional("device", "Devices", Many(&DEVICE)),
    optional("custom", "Custom", Counts),
    optional("numa", "NUMA", One(&NUMA)),
]);

static DEVICE: Block = labelled(
    "Name",
    &[
        optional("count", "Count", Whole),
        optional("share", "Share", Number),
        optional("constraint", "Constraints", Many(&CONSTRAINT)),
        optional("affinity", "Affinities", Many(&AFFINITY)),
    ],
);

static NUMA: Block =
    block(&[plain("affinity", "Affinity", Text), optional("devices", "Devices", Texts)]);

static LIFECYCLE: Block =
    block(&[required("hook", "Hook", Text), plain("sidecar", "Sidecar", Flag)]);

pub(super) static LOGS: Block = block(&[
    optional("max_files", "MaxFiles", Whole),
    optional("max_file_size", "MaxFileSizeMB", Whole),
    optional("disabled", "Disabled", Flag),
    optional("enabled", "Enabled", Flag),
]);

static ARTIFACT: Block = block(&[
    optional("source", "GetterSource", Text),
    optional("destination", "RelativeDest", Text),
    optional("mode", "GetterMode", Text),
    optional("insecure", "GetterInsecure", Flag),
    plain("chown", "Chown", Flag),
    optional("options", "GetterOptions", Labels),
    optional("headers", "GetterHeaders", Labels),
]);

static TEMPLATE: Block = block(&[
    optional("data", "EmbeddedTmpl", Text),
    optional("source", "SourcePath", Text),
    optional("destination", "DestPath", Text),
    optional("env", "Envvars", Flag),
    preset("change_mode", "ChangeMode", Text, || "restart".into()),
    optional("change_signal", "ChangeSignal", Text),
    preset("splay", "Splay", Duration, || FIVE_SECONDS.into()),
    optional("once", "Once", Flag),
    preset("perms", "Perms", Text, || "0644".into()),
    optional("uid", "Uid", Whole),
    optional("gid", "Gid", Whole),
    optional("left_delimiter", "LeftDelim", Text),
    optional("right_delimiter", "RightDelim", Text),
    preset("error_on_missing_key", "ErrMissingKey", Flag, || false.into()),
    optional("vault_grace", "VaultGrace", Duration),
    optional("change_script", "ChangeScript", One(&CHANGE_SCRIPT)),
    optional("wait", "Wait", One(&WAIT)),
]);

static CHANGE_SCRIPT: Block = block(&[
    optional("command", "Command", Text),
    optional("args", "Args", Texts),
    preset("timeout", "Timeout", Duration, || FIVE_SECONDS.into()),
    preset("fail_on_error", "FailOnError", Flag, || false.into()),
]);

static WAIT: Block = block(&[optional("min", "Min", Duration), optional("max", "Max", Duration)]);

pub(super) static VOLUME_MOUNT: Block = block(&[
    optional("volume", "Volume", Text),
    optional("destination", "Destination", Text),
    optional("read_only", "ReadOnly", Flag),
    optional("propagation_mode", "PropagationMode", Text),
    optional("selinux_label", "SELinuxLabel", Text),
]);

static DISPATCH_PAYLOAD: Block = block(&[plain("file", "File", Text)]);

pub(super) static VAULT: Block = block(&[
    plain("role", "Role", Text),
    optional("policies", "Policies", Texts),
    optional("entity_alias", "EntityAlias", Text),
    optional("namespace", "Namespace", Text),
    plain("cluster", "Cluster", Text),
    preset("env", "Env", Flag, || true.into()),
    preset("disable_file", "DisableFile", Flag, || false.into()),
    preset("change_mode", "ChangeMode", Text, || "restart".into()),
    optional("change_signal", "ChangeSignal", Text),
    optional("allow_token_expiration", "AllowTokenExpiration", Flag),
]);

pub(super) static IDENTITY: Block = block(&[
    plain("name", "Name", Text),
    optional("aud", "Audience", Texts),
    plain("ttl", "TTL", Duration),
    plain("env", "Env", Flag),
    plain("file", "File", Flag),
    plain("filepath", "Filepath", Text),
    plain("change_mode", "ChangeMode", Text),
    plain("change_signal", "ChangeSignal", Text),
    plain("service_name", "ServiceName", Text),
]);

pub(super) static SECRET: Block = labelled(
    "Name",
    &[
        plain("provider", "Provider", Text),
        plain("path", "Path", Text),
        optional("config", "Config", Opaque),
        optional("env", "Env", Labels),
    ],
);

static ACTION: Block =
    labelled("Name", &[required("command", "Command", Text), optional("args", "Args", Texts)]);

static SCALING: Block = labelled(
    "label",
    &[
        optional("min", "Min", Whole),
        optional("max", "Max", Whole),
        optional("enabled", "Enabled", Flag),
        optional("type", "Type", Text),
        optional("policy", "Policy", Opaque),
    ],
)
.then(finish::scaling);

static CSI_PLUGIN: Block = block(&[
    plain("id", "ID", Text),
    plain("type", "Type", Text),
    plain("mount_dir", "MountDir", Text),
    plain("stage_publish_base_dir", "StagePublishBaseDir", Text),
    plain("health_timeout", "HealthTimeout", Duration),
]);

static SCHEDULE: Block = block(&[optional("cron", "Cron", One(&CRON))]);

static CRON: Block = block(&[
    plain("start", "Start", Text),
    plain("end", "End", Text),
    plain("timezone", "Timezone", Text),
]);
