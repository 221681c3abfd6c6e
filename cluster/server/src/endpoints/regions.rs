//! A multiregion job: one copy of it in each of its regions.

use std::sync::Arc;

use drover_model::job::Region;
use drover_model::{Job, RequestId};
use drover_rpc::calls::{Progress, RegisterJob, RolloutProgress, StopJob, ValidateJob, Written};
use drover_rpc::{CallError, Options};
use drover_state::Store;
use drover_state::Topic;

use crate::ServerConfig;
use crate::admission::only_warnings;
use crate::parts::uses;
use crate::pipeline::Endpoints;
use crate::pipeline::OwnPeer;

uses! {
    pub(crate) struct Regions { config: Arc<ServerConfig>, store: Store, own: OwnPeer }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.read(
        |call: &RolloutProgress| Topic::JobDeployments(call.job.clone()),
        |state, RolloutProgress { job, rollout, .. }| {
            let mut progress = Progress {
                status: state
                    .job_deployments(&job)
                    .find(|deployment| deployment.rollout == Some(rollout))
                    .map(|deployment| deployment.status),
                ..Progress::default()
            };
            progress.is_registered = progress.status.is_some()
                || state.job(&job).is_some_and(|record| record.rollout == Some(rollout));
            Ok(progress)
        },
    );
}

pub(super) fn of(job: &Job) -> &[Region] {
    job.multiregion.as_ref().map_or(&[], |multiregion| &multiregion.regions)
}

pub(super) fn copy(job: &Job, region: &Region) -> Arc<Job> {
    let mut copy = job.clone();
    copy.region.clone_from(&region.name);
    copy.meta.extend(region.meta.clone());
    copy.groups
        .iter_mut()
        .filter(|group| group.count == 0)
        .for_each(|group| group.count = region.count);
    if !region.datacenters.is_empty() {
        copy.datacenters.clone_from(&region.datacenters);
    }
    if !region.node_pool.is_empty() {
        copy.node_pool.clone_from(&region.node_pool);
    }
    Arc::new(copy)
}

fn to(region: &Region, options: &Options) -> Options {
    let mut options = options.clone();
    options.region = Some(region.name.clone());
    options.hops = 1;
    options
}

/// Makes the error permanent, or the call to this region's leader would be retried.
fn failed_in(region: &Region, outcome: &str, error: &CallError) -> CallError {
    let message = format!("region {:?}: {error}\n{outcome}", region.name);
    if error.is_transient() {
        CallError::internal(message)
    } else {
        CallError::new(error.kind(), message)
    }
}

impl Regions {
    /// Asks every region first, so that one that is down or refuses leaves the others unchanged.
    pub(super) async fn register(
        &self,
        call: RegisterJob,
        options: Options,
    ) -> Result<Written, CallError> {
        let peer = self.own.peer();
        let rollout = options.request.unwrap_or_else(|| RequestId::random(&mut rand::rng()));
        let mut regions: Vec<&Region> = of(&call.job).iter().collect();
        for &region in &regions {
            let found =
                peer.ask(ValidateJob::new(copy(&call.job, region)), to(region, &options)).await;
            found
                .and_then(|found| only_warnings(found.reply))
                .map_err(|error| failed_in(region, "No region was changed.", &error))?;
        }
        // An index means something only in this region, whose verdict must come before any change.
        regions.sort_by_key(|region| region.name != self.config.region);
        let mut first = None;
        for (done, &region) in regions.iter().enumerate() {
            let mut part = call.clone();
            part.job = copy(&call.job, region);
            part.rollout = Some(rollout);
            part.expected_index = call.expected_index.filter(|_| done == 0);
            let outcome = format!(
                "{done} of {} regions have the new version, and wait for the rest. Run the job again.",
                regions.len()
            );
            let written = peer
                .ask(part, to(region, &options))
                .await
                .map_err(|error| failed_in(region, &outcome, &error))?;
            first.get_or_insert(written.reply);
        }
        Ok(first.unwrap_or_default())
    }

    /// Stops the job in its other regions. This one comes last, so that a retry still finds them.
    pub(super) async fn stop_elsewhere(
        &self,
        call: &StopJob,
        options: &Options,
    ) -> Result<(), CallError> {
        let Some(record) = self.store.snapshot().job(&call.job).cloned() else { return Ok(()) };
        for region in of(record.job()).iter().filter(|region| region.name != self.config.region) {
            let mut part = call.clone();
            part.global = false;
            let stopped = self.own.peer().ask(part, to(region, options)).await;
            stopped.map_err(|error| {
                failed_in(region, "The job still runs there and here. Stop it again.", &error)
            })?;
        }
        Ok(())
    }
}
