//! Allocations, evaluations, deployments and services.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::acl::Capability;
use drover_model::{
    AllocId, Allocation, Deployment, DeploymentId, DeploymentStatus, EvalId, Evaluation,
    ServiceRegistration,
};
use drover_rpc::CallError;
use drover_rpc::calls::{self, DeploymentAction, Written};
use drover_state::Store;
use drover_state::command::{DeploymentStep, StepDeployment};
use drover_state::{State, Topic};

use super::listing::{Visible, page, page_in_order, with_nodes, with_reach, writes_onwards};
use super::redaction;
use crate::admission::Admitter;
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};

uses! {
    struct Deployments { store: Store, admitter: Admitter }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.watch(
        |_| Topic::Allocs,
        |state, calls::ListAllocs { listing, .. }, caller| {
            let visible =
                Visible::to(state, listing.namespace.as_ref(), caller, Capability::ReadJob);
            let is_visible = |alloc: &&Arc<Allocation>| visible.has(&alloc.job().namespace);
            let allocs = match listing.prefix.as_str() {
                "" => {
                    let allocs = state.allocs_made_in(writes_onwards(&listing)).filter(is_visible);
                    page_in_order(&listing, allocs, |alloc| alloc.create_index)
                }
                prefix => page(
                    &listing,
                    state
                        .allocs_in(AllocId::starting_with(prefix).map_err(CallError::invalid)?)
                        .filter(is_visible),
                ),
            };
            Ok(with_nodes(state, allocs?))
        },
    );
    endpoints.read(
        |call: &calls::GetAlloc| Topic::Alloc(call.alloc),
        |state, call| Ok(with_reach(state, with_nodes(state, state.alloc(call.alloc).cloned()))),
    );
    endpoints.write::<calls::StopAlloc>();
    endpoints.relay::<calls::ListFiles>();
    endpoints.relay::<calls::StatFile>();
    endpoints.relay::<calls::ReadFile>();
    endpoints.relay::<calls::ReadLog>();
    endpoints.relay::<calls::ExportDisk>();
    endpoints.relay::<calls::PrepareExec>();
    endpoints.relay::<calls::ExecInTask>();
    endpoints.relay::<calls::SignalAlloc>();
    endpoints.relay::<calls::RestartAlloc>();
    endpoints.relay::<calls::AllocChecks>();
    endpoints.relay::<calls::AllocUsage>();
    endpoints.relay::<calls::CollectAlloc>();

    endpoints.watch(
        |_| Topic::Evals,
        |state, calls::ListEvals { listing, job, status, .. }, caller| {
            let visible =
                Visible::to(state, listing.namespace.as_ref(), caller, Capability::ReadJob);
            let is_wanted = |eval: &&Arc<Evaluation>| {
                visible.has(&eval.job.namespace)
                    && job.as_ref().is_none_or(|job| job == eval.job.id.as_str())
                    && status.is_none_or(|status| status == eval.status)
            };
            let ids = EvalId::starting_with(&listing.prefix).map_err(CallError::invalid)?;
            let evals = if listing.prefix.is_empty() {
                let evals = state.evals_made_in(writes_onwards(&listing)).filter(is_wanted);
                page_in_order(&listing, evals, |eval| eval.create_index)?
            } else {
                page(&listing, state.evals(ids).filter(is_wanted))?
            };
            Ok(redaction::evals(state, &caller.rights, evals))
        },
    );
    endpoints.watch(
        |call: &calls::GetEval| Topic::Eval(call.eval),
        |state, call, caller| {
            let Some(eval) = state.eval(call.eval) else { return Ok(Vec::new()) };
            let evals =
                if call.related { with_relatives(state, eval) } else { vec![Arc::clone(eval)] };
            Ok(redaction::evals(state, &caller.rights, evals))
        },
    );
    endpoints.read(
        |_| Topic::Allocs,
        |state, calls::EvalAllocs { eval, .. }| {
            let allocs = state.eval(eval).into_iter().flat_map(|eval| state.job_allocs(&eval.job));
            Ok(with_nodes(state, allocs.filter(|alloc| alloc.eval_id == eval).cloned()))
        },
    );

    endpoints.watch(
        |_| Topic::Deployments,
        |state, calls::ListDeployments { listing, .. }, caller| {
            let visible =
                Visible::to(state, listing.namespace.as_ref(), caller, Capability::ReadJob);
            let is_visible = |found: &&Arc<Deployment>| visible.has(&found.job.namespace);
            if listing.prefix.is_empty() {
                let all = state.deployments_made_in(writes_onwards(&listing)).filter(is_visible);
                return page_in_order(&listing, all, |deployment| deployment.create_index);
            }
            let ids = DeploymentId::starting_with(&listing.prefix).map_err(CallError::invalid)?;
            page(&listing, state.deployments(ids).filter(is_visible))
        },
    );
    endpoints.read(
        |call: &calls::GetDeployment| Topic::Deployment(call.deployment),
        |state, call| Ok(state.deployment(call.deployment).cloned()),
    );
    endpoints.read(
        |_| Topic::Allocs,
        |state, calls::DeploymentAllocs { deployment, .. }| {
            let allocs = state
                .deployment(deployment)
                .into_iter()
                .flat_map(|deployment| state.job_allocs(&deployment.job));
            Ok(with_nodes(
                state,
                allocs.filter(|alloc| alloc.deployment_id == Some(deployment)).cloned(),
            ))
        },
    );
    endpoints.on(Deployments::steer);

    endpoints.watch(
        |_| Topic::Services,
        |state, calls::ListServices { namespace, name, job, alloc, .. }, caller| {
            let visible = Visible::by(state, namespace.as_ref(), caller, |namespace| {
                caller.rights.reads_services(namespace)
            });
            let candidates: Box<dyn Iterator<Item = &Arc<ServiceRegistration>>> =
                match (&namespace, &name, alloc) {
                    (.., Some(alloc)) => Box::new(state.alloc_services(alloc)),
                    (Some(namespace), Some(name), _) => Box::new(state.service(namespace, name)),
                    _ => Box::new(state.services()),
                };
            let is_wanted = |it: &&Arc<ServiceRegistration>| {
                visible.has(&it.job.namespace)
                    && name.as_ref().is_none_or(|wanted| *wanted == it.name)
                    && job.as_ref().is_none_or(|wanted| *wanted == it.job)
            };
            Ok(candidates.filter(is_wanted).cloned().collect())
        },
    );
}

/// The evaluation, those that led to it, and all that follow from any of them.
fn with_relatives(state: &State, eval: &Arc<Evaluation>) -> Vec<Arc<Evaluation>> {
    let ancestors = std::iter::successors(Some(eval), |eval| state.eval(eval.previous?));
    let mut family: BTreeSet<EvalId> = ancestors.map(|eval| eval.id).collect();
    let mut others: Vec<&Arc<Evaluation>> = state.job_evals(&eval.job).collect();
    others.sort_by_key(|other| other.create_index);
    others.retain(|other| {
        family
            .extend(other.previous.filter(|previous| family.contains(previous)).map(|_| other.id));
        family.contains(&other.id) && other.id != eval.id
    });
    std::iter::once(eval).chain(others).cloned().collect()
}

impl Deployments {
    async fn steer(
        self,
        call: calls::UpdateDeployment,
        context: CallContext,
    ) -> Result<Written, CallError> {
        let before = self.store.snapshot();
        let id = call.deployment;
        let step = match call.action {
            DeploymentAction::Fail => DeploymentStep::Fail("Deployment marked as failed".into()),
            DeploymentAction::Pause => DeploymentStep::Pause,
            DeploymentAction::Resume => DeploymentStep::Resume,
            DeploymentAction::Promote(groups) => DeploymentStep::Promote(groups),
            DeploymentAction::Judge(verdicts) => DeploymentStep::Judge(verdicts),
            DeploymentAction::Unblock => {
                match before.deployment(id).map(|deployment| deployment.status) {
                    Some(status) if status != DeploymentStatus::Blocked && status.is_active() => {
                        return Err(CallError::invalid(format!(
                            "deployment {id} is {status}, and only a blocked one can be unblocked"
                        )));
                    }
                    _ => DeploymentStep::Succeed,
                }
            }
        };
        let has_unhealthy =
            matches!(&step, DeploymentStep::Judge(verdicts) if verdicts.iter().any(|(_, is)| !is));
        let mut applied = self
            .admitter
            .step_deployment(StepDeployment::new(id, step), context.options.request, None)
            .await?;
        if has_unhealthy {
            let fail = DeploymentStep::fail_as_unhealthy();
            let has_ended = |found: &Arc<Deployment>| !found.status.is_active();
            match self.admitter.step_deployment(StepDeployment::new(id, fail), None, None).await {
                Ok(failed) => applied = failed,
                // The leader's controller has been quicker.
                Err(_) if self.store.snapshot().deployment(id).is_some_and(has_ended) => {}
                Err(error) => return Err(error),
            }
        }
        let mut written = Endpoints::written(applied);
        let record = before
            .deployment(id)
            .and_then(|deployment| before.job(&deployment.job))
            .filter(|_| written.job_index.0 > 0);
        written.reverted_to = record
            .and_then(|record| record.earlier.iter().find(|version| version.stable))
            .map(|version| version.spec.version);
        Ok(written)
    }
}
