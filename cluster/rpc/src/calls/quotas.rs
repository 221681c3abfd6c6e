//! How much of each quota is in use.

use std::sync::Arc;

use drover_model::{Namespace, QuotaSpec, QuotaUsage};

use crate::Permission::{Anyone, ReadQuota};
use crate::Route::Read;
use crate::call::{calls, records};

calls! {
    /// Lists the quotas that the caller may read, each with its usage in the region that answers.
    ListQuotaUsages "quota.usage" {;
        /// Only the quota with this name.
        name: Option<String>,
    } -> Vec<QuotaStatus>, |call| (Read, call.name.clone().map_or(Anyone, ReadQuota));
}

records! {
    /// How a quota stands in one region.
    QuotaStatus {
        /// The quota.
        spec: Arc<QuotaSpec>,
        /// The region.
        region: String,
        /// What counts against it there.
        used: QuotaUsage,
        /// The namespaces that have it, of those that the caller may see.
        namespaces: Vec<Namespace>,
    }
}
