//! Telling the controller of deployments how far the other regions are.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use drover_control::{Agenda, Deployments};
use drover_model::RegionStage;
use drover_model::{Change, Deployment, DeploymentId, Index, RequestId};
use drover_rpc::calls::{Progress, RolloutProgress};
use drover_rpc::{Answer, CallError, Options};
use drover_state::{State, Topic};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;

use super::Term;
use super::worker::Worker;

/// How soon a region that cannot be reached, or lacks its copy, is asked again.
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(10);

type Stages = Vec<(String, RegionStage)>;

pub(super) async fn watch(term: Term, worker: Worker, agenda: Arc<Mutex<Agenda<Deployments>>>) {
    let (news, mut found) = mpsc::unbounded_channel();
    term.leader.store.follow(move |update| {
        let tell = |deployment: &Arc<Deployment>| {
            if deployment.rollout.is_some() && deployment.status.is_active() {
                let _seen_below = news.send(deployment.id);
            }
        };
        for change in update.changes.iter() {
            match change {
                Change::Deployment(delta) => delta.after().into_iter().for_each(tell),
                Change::Reset => update.state.deployments(..).for_each(tell),
                _ => {}
            }
        }
        !news.is_closed()
    });
    let hear = |id: DeploymentId, stages: Stages| {
        worker.run(&agenda, move |agenda| {
            agenda.controller().0.hear(id, stages);
            agenda.wake(id);
        });
    };
    let mut followed = HashSet::new();
    let mut following = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(id) = found.recv() => if followed.insert(id) {
                following.push(follow(&term, id, &hear));
            },
            Some(id) = following.next() => drop(followed.remove(&id)),
            else => return,
        }
    }
}

/// An active multiregion deployment, with its rollout id and the names of its regions.
fn spanning(state: &State, id: DeploymentId) -> Option<(Arc<Deployment>, RequestId, Vec<String>)> {
    let deployment = state.deployment(id).filter(|found| found.status.is_active())?;
    let version = state.job(&deployment.job)?.version(deployment.job_version)?;
    let regions = &version.spec.job.multiregion.as_ref()?.regions;
    let names = regions.iter().map(|region| region.name.clone()).collect();
    Some((Arc::clone(deployment), deployment.rollout?, names))
}

/// Returns `id` once that deployment has ended.
async fn follow(
    term: &Term,
    id: DeploymentId,
    hear: &impl Fn(DeploymentId, Stages),
) -> DeploymentId {
    let peer = term.leader.own.peer();
    loop {
        let Some((deployment, rollout, regions)) = spanning(&term.leader.store.snapshot(), id)
        else {
            return id;
        };
        let ask = |region: &String, after: Index| {
            let mut options = Options::after(after);
            options.region = Some(region.clone());
            peer.ask(RolloutProgress::new(deployment.job.clone(), rollout), options)
        };
        let first_look = |region: &String| {
            let asking = tokio::time::timeout(PATIENCE, ask(region, Index(0)));
            async { asking.await.map_err(CallError::unreachable)? }
        };
        let answers = join_all(regions.iter().map(first_look)).await;
        let stages: Stages = regions.iter().cloned().zip(answers.iter().map(stage)).collect();
        let is_in_doubt = stages.iter().any(|(_, stage)| {
            matches!(stage, RegionStage::Unreachable | RegionStage::Unregistered)
        });
        hear(id, stages);

        let mut elsewhere: FuturesUnordered<_> = regions
            .iter()
            .zip(&answers)
            .filter_map(|(region, answer)| Some(ask(region, answer.as_ref().ok()?.meta.index)))
            .collect();
        let here = Topic::Deployment(id);
        tokio::select! {
            Some(_) = elsewhere.next() => {}
            _ = term.leader.store.changed(&here, deployment.modify_index) => {}
            () = tokio::time::sleep(if is_in_doubt { RETRY } else { LONGEST_WAIT }) => {}
        }
    }
}

fn stage(answer: &Result<Answer<Progress>, CallError>) -> RegionStage {
    match answer {
        Ok(Answer { reply, .. }) if reply.is_registered => {
            reply.status.map_or(RegionStage::Settled, RegionStage::At)
        }
        Ok(_) => RegionStage::Unregistered,
        Err(_) => RegionStage::Unreachable,
    }
}
