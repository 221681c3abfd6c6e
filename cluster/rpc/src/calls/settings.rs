//! A region's scheduler settings, and its housekeeping.

use std::sync::Arc;

use drover_model::write::{ReconcileSummaries, SetSchedulerConfig};
use drover_model::{Namespace, SchedulerConfig};

use super::Written;
use crate::Permission::{self, Anyone, Management};
use crate::Route::{AnyServer, Read, Write};
use crate::call::{calls, impl_calls, records};
use drover_model::acl::{Capability, Scope};

impl_calls! {
    // The reply is `None` if the settings were not at the expected index.
    SetSchedulerConfig "scheduler.set-config" => Option<Written>, |_| (Write, Permission::Over(Scope::Operator, Capability::Write));
    ReconcileSummaries "system.reconcile-summaries" => Written, |_| (Write, Management);
}

calls! {
    /// Asks which namespaces the caller may see. An agent uses this to filter its metrics.
    GetVisibility "namespace.visibility" {} -> Visibility, |_| (AnyServer, Anyone);

    /// Reads the scheduler's settings.
    GetSchedulerConfig "scheduler.config" {} -> Arc<SchedulerConfig>, |_| (Read, Permission::READ_OPERATOR);

    /// Garbage-collects everything that has ended, however recently.
    CollectGarbage "system.collect" {} -> (), |_| (Write, Management);
}

records! {
    /// Which names a caller may see in metrics.
    Visibility {
        /// Whether it may see all, those of tokens included.
        is_management: bool,
        /// The namespaces whose jobs it may read.
        namespaces: Vec<Namespace>,
        /// The node pools that it may read together with their nodes.
        pools: Vec<String>,
        /// The quotas that it may read.
        quotas: Vec<String>,
    }
}
