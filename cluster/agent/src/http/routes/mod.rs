//! The routes, a file to a family.

mod agent;
mod allocs;
mod deployments;
mod evals;
mod events;
mod exec;
mod files;
mod job_reads;
pub(super) mod job_submission;
mod job_writes;
mod joining;
mod keyring;
mod managed;
mod metrics;
mod monitor;
mod nodes;
mod on_node;
mod operator;
mod overviews;
mod policies;
mod pools;
mod quotas;
mod search;
mod services;
mod tokens;
mod variables;

use drover_model::{EvalId, Index};
use drover_rpc::Meta;
use drover_rpc::calls::Written;
use serde::Serialize;
use serde_json::Value;

use super::reply::{Refusal, Reply};
use super::router::Router;
use super::view::{self, OrEmpty};

/// The starts of Nomad's paths for what Drover does not have.
const UNSUPPORTED: [&str; 15] = [
    "acl/auth-method",
    "acl/binding-rule",
    "acl/identity",
    "acl/login",
    "acl/oidc",
    "agent/pprof",
    "client/identity",
    "evaluations",
    "operator/autopilot",
    "operator/license",
    "operator/utilization",
    "plugin",
    "recommendation",
    "sentinel",
    "volume",
];

pub(super) fn all() -> Router {
    let mut router = Router::default();
    let families = [
        agent::add,
        allocs::add,
        deployments::add,
        evals::add,
        events::add,
        exec::add,
        files::add,
        job_reads::add,
        job_submission::add,
        job_writes::add,
        joining::add,
        keyring::add,
        metrics::add,
        monitor::add,
        nodes::add,
        on_node::add,
        operator::add,
        overviews::add,
        policies::add,
        managed::add,
        pools::add,
        quotas::add,
        search::add,
        services::add,
        tokens::add,
        variables::add,
    ];
    families.into_iter().for_each(|add| add(&mut router));
    router
}

/// For a path that no route has.
pub(super) fn refuse_unsupported(path: &str) -> Option<Refusal> {
    let rest = path.strip_prefix("/v1/")?;
    let is_nomads = UNSUPPORTED.iter().any(|start| rest.starts_with(start))
        || rest.ends_with("/pause")
        || rest.starts_with("service/");
    is_nomads.then(|| Refusal::unsupported(&format!("this use of {path}")))
}

/// What most writes answer, with the fields of `more`.
fn written(written: &Written, more: Value) -> Reply {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Outcome {
        #[serde(rename = "EvalID")]
        eval_id: OrEmpty<EvalId>,
        eval_create_index: Index,
        job_modify_index: Index,
        index: Index,
        warnings: String,
        known_leader: bool,
        last_contact: u64,
        next_token: &'static str,
        #[serde(flatten)]
        more: Value,
    }
    let eval = written.evals.first().copied();
    let outcome = Outcome {
        eval_id: OrEmpty(eval),
        eval_create_index: eval.map_or(Index(0), |_| written.index),
        job_modify_index: written.job_index,
        index: written.index,
        warnings: view::job::problems("warning", &written.warnings),
        known_leader: true,
        last_contact: 0,
        next_token: "",
        more,
    };
    Reply::json(&outcome).meta(by_leader(written.index))
}

/// What the other writes answer.
fn indexed(written: Written) -> Reply {
    Reply::empty().index(written.index)
}

/// Only a leader answers a write.
fn by_leader(index: Index) -> Meta {
    Meta { index, known_leader: true, ..Meta::default() }
}
