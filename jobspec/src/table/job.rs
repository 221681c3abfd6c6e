//! The `job` block, and the blocks that it shares with groups.

use super::Kind::*;
use super::group::GROUP;
use super::task::{SECRET, TASK, VAULT};
use super::{Block, block, labelled, optional, plain};
use crate::lower::finish;

pub(crate) static JOB: Block = labelled(
    "label",
    &[
        optional("id", "ID", Text),
        optional("name", "Name", Text),
        optional("region", "Region", Text),
        optional("namespace", "Namespace", Text),
        optional("type", "Type", Text),
        optional("priority", "Priority", Whole),
        optional("all_at_once", "AllAtOnce", Flag),
        optional("datacenters", "Datacenters", Texts),
        optional("node_pool", "NodePool", Text),
        optional("meta", "Meta", LabelsOrMap),
        optional("dependency", "Dependencies", Many(&DEPENDENCY)),
        optional("constraint", "Constraints", Many(&CONSTRAINT)),
        optional("affinity", "Affinities", Many(&AFFINITY)),
        optional("spread", "Spreads", Many(&SPREAD)),
        optional("update", "Update", One(&UPDATE)),
        optional("reschedule", "Reschedule", One(&RESCHEDULE)),
        optional("migrate", "Migrate", One(&MIGRATE)),
        optional("multiregion", "Multiregion", One(&MULTIREGION)),
        optional("periodic", "Periodic", One(&PERIODIC)),
        optional("parameterized", "ParameterizedJob", One(&PARAMETERIZED)),
        optional("ui", "UI", One(&UI)),
        optional("vault", "vault", One(&VAULT)),
        optional("secret", "secret", Many(&SECRET)),
        optional("group", "TaskGroups", Many(&GROUP)),
        optional("task", "task", Many(&TASK)),
    ],
)
.then(finish::job);

pub(super) static DEPENDENCY: Block = block(&[
    optional("job", "Job", Text),
    optional("group", "Group", Text),
    optional("status", "Status", Text),
    optional("timeout", "Timeout", Duration),
]);

pub(super) static CONSTRAINT: Block = block(&[
    optional("attribute", "LTarget", Text),
    optional("operator", "Operand", Text),
    optional("value", "RTarget", Text),
    optional("distinct_hosts", "distinct_hosts", Flag),
    optional("distinct_property", "distinct_property", Text),
    optional("regexp", "regexp", Text),
    optional("semver", "semver", Text),
    optional("set_contains", "set_contains", Text),
    optional("version", "version", Text),
    optional(
        "set_contains_all",
        "set_contains_all",
        Dropped("write `operator = \"set_contains_all\"`"),
    ),
    optional(
        "set_contains_any",
        "set_contains_any",
        Dropped("write `operator = \"set_contains_any\"`"),
    ),
    optional("is_set", "is_set", Dropped("write `operator = \"is_set\"`")),
    optional("is_not_set", "is_not_set", Dropped("write `operator = \"is_not_set\"`")),
])
.then(finish::constraint);

pub(super) static AFFINITY: Block = block(&[
    optional("attribute", "LTarget", Text),
    optional("operator", "Operand", Text),
    optional("value", "RTarget", Text),
    optional("weight", "Weight", Whole),
    optional("regexp", "regexp", Text),
    optional("semver", "semver", Text),
    optional("set_contains", "set_contains", Text),
    optional("set_contains_all", "set_contains_all", Text),
    optional("set_contains_any", "set_contains_any", Text),
    optional("version", "version", Text),
])
.then(finish::constraint);

pub(super) static SPREAD: Block = block(&[
    plain("attribute", "Attribute", Text),
    optional("weight", "Weight", Whole),
    optional("target", "SpreadTarget", Many(&TARGET)),
]);

static TARGET: Block = labelled("Value", &[plain("percent", "Percent", Whole)]);

pub(super) static UPDATE: Block = block(&[
    optional("max_parallel", "MaxParallel", Whole),
    optional("health_check", "HealthCheck", Text),
    optional("min_healthy_time", "MinHealthyTime", Duration),
    optional("healthy_deadline", "HealthyDeadline", Duration),
    optional("progress_deadline", "ProgressDeadline", Duration),
    optional("auto_revert", "AutoRevert", Flag),
    optional("auto_promote", "AutoPromote", Flag),
    optional("canary", "Canary", Whole),
    optional("stagger", "Stagger", Duration),
]);

pub(super) static RESCHEDULE: Block = block(&[
    optional("attempts", "Attempts", Whole),
    optional("interval", "Interval", Duration),
    optional("delay", "Delay", Duration),
    optional("delay_function", "DelayFunction", Text),
    optional("max_delay", "MaxDelay", Duration),
    optional("unlimited", "Unlimited", Flag),
]);

pub(super) static MIGRATE: Block = block(&[
    optional("max_parallel", "MaxParallel", Whole),
    optional("health_check", "HealthCheck", Text),
    optional("min_healthy_time", "MinHealthyTime", Duration),
    optional("healthy_deadline", "HealthyDeadline", Duration),
]);

static MULTIREGION: Block = block(&[
    optional("strategy", "Strategy", One(&STRATEGY)),
    optional("region", "Regions", Many(&REGION)),
]);

static STRATEGY: Block = block(&[
    optional("max_parallel", "MaxParallel", Whole),
    optional("on_failure", "OnFailure", Text),
]);

static REGION: Block = labelled(
    "Name",
    &[
        optional("count", "Count", Whole),
        optional("datacenters", "Datacenters", Texts),
        plain("node_pool", "NodePool", Text),
        optional("meta", "Meta", Labels),
    ],
);

static PERIODIC: Block = block(&[
    optional("enabled", "Enabled", Flag),
    optional("cron", "Spec", Text),
    optional("crons", "Specs", Texts),
    optional("prohibit_overlap", "ProhibitOverlap", Flag),
    optional("time_zone", "TimeZone", Text),
])
.then(finish::periodic);

static PARAMETERIZED: Block = block(&[
    plain("payload", "Payload", Text),
    optional("meta_required", "MetaRequired", Texts),
    optional("meta_optional", "MetaOptional", Texts),
]);

static UI: Block =
    block(&[plain("description", "Description", Text), optional("link", "Links", Many(&LINK))]);

static LINK: Block = block(&[plain("label", "Label", Text), plain("url", "URL", Text)]);
