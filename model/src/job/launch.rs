//! Jobs that launch copies of themselves: by the clock, or when dispatched.

use super::JobType;
use super::check::Check;
use crate::block::{job_block, words};

job_block! {
    /// When copies of a job are launched.
    pub struct Periodic {
        /// Whether periodic launches are enabled.
        enabled "Enabled": bool = true,
        /// One cron expression; the older spelling of `crons`.
        cron "Spec": String,
        /// Cron expressions, any of which launches one.
        crons "Specs": Vec<String>,
        /// The language of the expressions.
        spec_type "SpecType": String = "cron".into(),
        /// Whether a launch is skipped while an earlier one runs.
        prohibit_overlap "ProhibitOverlap": bool,
        /// The zone that the expressions are in.
        time_zone "TimeZone": String = "UTC".into(),
    }
}

words! {
    /// Whether a dispatch brings a payload.
    pub enum PayloadRule {
        /// A payload is optional.
        Optional = "optional",
        /// A payload is required.
        Required = "required",
        /// A payload is forbidden.
        Forbidden = "forbidden",
    }
}

job_block! {
    /// What a dispatch must supply.
    pub struct Parameterized {
        /// Whether it brings a payload.
        payload "Payload": PayloadRule = PayloadRule::Optional,
        /// The `meta` keys that it must set.
        meta_required "MetaRequired": Vec<String>,
        /// The `meta` keys that it may set.
        meta_optional "MetaOptional": Vec<String>,
    }
}

job_block! {
    /// Where a task finds the payload of its dispatch.
    pub struct DispatchPayload {
        /// The file, in the task's `local` folder.
        file "File": String,
    }
}

impl Periodic {
    pub(super) fn check(&self, kind: JobType, check: &mut Check<'_>) {
        if !kind.is_batch() {
            check.error("only a batch or sysbatch job can be `periodic`");
        }
        if self.enabled && self.cron.is_empty() == self.crons.is_empty() {
            check.error("`periodic` needs either `crons` or `cron`");
        }
        check.require(
            "SpecType",
            self.spec_type == "cron",
            "a schedule's type can only be \"cron\"",
        );
    }
}

impl Parameterized {
    pub(super) fn check(&self, kind: JobType, check: &mut Check<'_>) {
        if !kind.is_batch() {
            check.error("only a batch or sysbatch job can be `parameterized`");
        }
        let optional: std::collections::BTreeSet<_> = self.meta_optional.iter().collect();
        if let Some(key) = self.meta_required.iter().find(|key| optional.contains(key)) {
            check
                .field("MetaOptional")
                .error(format!("meta key {key:?} is both required and optional"));
        }
    }
}
