//! Which calls have so many records to go through that they are answered aside.
//!
//! A call that is missing here can keep other requests waiting, but never Raft or a heartbeat.

use std::any::Any;

use drover_model::JobKey;
use drover_rpc::calls::{self, Listing};
use drover_state::State;

/// About a millisecond's work.
const LONG_RECORDS: usize = 2000;
/// A group with its tasks is as much work as this many small records.
const RECORDS_A_GROUP: usize = 8;

pub(super) fn is_long(state: &State, call: &dyn Any) -> bool {
    let sizes = state.sizes();
    let page = |listing: &Listing, all: usize| match listing.prefix.len() {
        0 => listing.limit.map_or(all, |limit| limit.min(all)),
        // Each digit of an id leaves a sixteenth.
        digits => all >> (4 * digits.min(7)),
    };
    let allocs_of = |job: Option<&JobKey>| job.map_or(0, |job| state.count_job_allocs(job));
    let groups_of = |job| state.job(job).map_or(0, |record| record.job().groups.len());
    let everything = sizes.allocs + sizes.evals + sizes.nodes + sizes.jobs + sizes.variables;

    macro_rules! records {
        ($($name:ident($call:pat) => $records:expr,)*) => {
            $(if let Some($call) = call.downcast_ref::<calls::$name>() { $records } else)* { 0 }
        };
    }
    let records = records! {
        ListAllocs(call) => page(&call.listing, sizes.allocs),
        ListEvals(call) => match call.job.is_some() || call.status.is_some() {
            true => sizes.evals,
            false => page(&call.listing, sizes.evals),
        },
        ListDeployments(call) => page(&call.listing, sizes.deployments),
        ListNodes(call) => page(&call.listing, sizes.nodes),
        ListJobs(call) => page(&call.listing, sizes.jobs),
        ListScalingPolicies(_) => sizes.jobs,
        ListVariables(_) => sizes.variables,
        ListServices(call) => match call.name.is_some() || call.alloc.is_some() {
            true => 0,
            false => sizes.services,
        },
        ListOverviews(_) => sizes.allocs + sizes.jobs,
        ListStandings(_) => sizes.allocs + sizes.jobs,
        GetLoad(_) => sizes.allocs + sizes.nodes,
        GetPoolUsage(_) => sizes.allocs + sizes.nodes,
        Search(call) => page(&call.listing, everything),
        FuzzySearch(_) => everything,
        GetJob(call) => groups_of(&call.job) * RECORDS_A_GROUP,
        JobAllocs(call) => allocs_of(Some(&call.job)),
        JobScale(call) => allocs_of(Some(&call.job)),
        GetStanding(call) => allocs_of(Some(&call.job)),
        EvalAllocs(call) => allocs_of(state.eval(call.eval).map(|eval| &eval.job)),
        DeploymentAllocs(call) => allocs_of(state.deployment(call.deployment).map(|of| &of.job)),
    };
    records > LONG_RECORDS
}
