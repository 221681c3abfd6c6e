//! Each index holds all the records that belong in it, and no others.

use std::collections::BTreeMap;
use std::fmt::Display;

use drover_model::{Delta, Index, JobKey};

use super::{Checked, Inconsistency};
use crate::State;
use crate::tables::{AntiAffinities, Handovers, JobMembers, PoolCounts, fingerprint};

const ITS_SIZE: &str = "its size";

pub(super) fn check(state: &State) -> Checked {
    allocs_by_id(state)?;
    by_age(state)?;
    by_job(state)?;
    by_node(state)?;
    across_nodes(state)?;
    quota_usages(state)?;
    system_jobs(state)?;
    services_by_alloc(state)?;
    tokens_by_secret(state)
}

pub(super) fn agrees(is_right: bool, index: &'static str, at: impl Display) -> Checked {
    if is_right { Ok(()) } else { Err(Inconsistency::Index { index, at: at.to_string() }) }
}

fn allocs_by_id(state: &State) -> Checked {
    const INDEX: &str = "allocations by id";
    for (id, serial) in &state.serials {
        let is_there = state.allocs.get(serial).is_some_and(|alloc| alloc.id == *id);
        agrees(is_there && *serial <= state.next_serial, INDEX, id)?;
    }
    agrees(state.serials.len() == state.allocs.len(), INDEX, ITS_SIZE)
}

fn by_age(state: &State) -> Checked {
    let is_in_order = state.allocs().map(|alloc| alloc.create_index).is_sorted();
    agrees(is_in_order, "allocations by age", "its order")?;
    for (index, id) in &state.evals_by_age {
        let is_there = state.eval(*id).is_some_and(|eval| eval.create_index == *index);
        agrees(is_there, "evaluations by age", id)?;
    }
    for (index, id) in &state.deployments_by_age {
        let is_there = state.deployment(*id).is_some_and(|found| found.create_index == *index);
        agrees(is_there, "deployments by age", id)?;
    }
    agrees(state.evals_by_age.len() == state.evals.len(), "evaluations by age", ITS_SIZE)?;
    agrees(
        state.deployments_by_age.len() == state.deployments.len(),
        "deployments by age",
        ITS_SIZE,
    )
}

fn by_job(state: &State) -> Checked {
    let mut allocs = 0;
    let mut evals = 0;
    let mut deployments = 0;
    for (job, members) in &state.by_job {
        job_allocs(state, job, members)?;
        job_evals(state, job, members)?;
        let is_listed_rightly = members.deployments.iter().all(|(index, id)| {
            state.deployment(*id).is_some_and(|of| of.job == *job && of.create_index == *index)
        });
        agrees(is_listed_rightly, "deployments by job", job)?;
        let sizes = [members.allocs.len(), members.evals.len(), members.deployments.len()];
        agrees(sizes != [0; 3], "records by job", job)?;
        allocs += sizes[0];
        evals += sizes[1];
        deployments += sizes[2];
    }
    agrees(allocs == state.allocs.len(), "allocations by job", ITS_SIZE)?;
    agrees(evals == state.evals.len(), "evaluations by job", ITS_SIZE)?;
    agrees(deployments == state.deployments.len(), "deployments by job", ITS_SIZE)
}

fn job_allocs(state: &State, job: &JobKey, members: &JobMembers) -> Checked {
    let mut live: BTreeMap<Index, u32> = BTreeMap::new();
    let mut handovers = Handovers::default();
    for serial in &members.allocs {
        let alloc = state.allocs.get(serial);
        let alloc = alloc.filter(|of| of.job().id == job.id && of.job().namespace == job.namespace);
        agrees(alloc.is_some(), "allocations by job", job)?;
        alloc.inspect(|&alloc| handovers.follow(*serial, &Delta::Added(alloc.clone())));
        if let Some(alloc) = alloc.filter(|alloc| alloc.holds_resources()) {
            *live.entry(alloc.spec.index).or_default() += 1;
        }
    }
    agrees(handovers == members.handovers, "allocations by slot", job)?;
    let is_counted = |(version, count): &(Index, u32)| live.get(version) == Some(count);
    let is_right = live.len() == members.live.len() && members.live.iter().all(is_counted);
    agrees(is_right, "live allocations by version", job)
}

fn job_evals(state: &State, job: &JobKey, members: &JobMembers) -> Checked {
    let mut open = Vec::new();
    for (index, id) in &members.evals {
        let eval = state.eval(*id).filter(|eval| eval.job == *job && eval.create_index == *index);
        agrees(eval.is_some(), "evaluations by job", job)?;
        open.extend(eval.filter(|eval| !eval.status.is_terminal()).map(|eval| eval.id));
    }
    open.sort_unstable();
    agrees(open == members.open_evals, "open evaluations by job", job)
}

fn by_node(state: &State) -> Checked {
    const INDEX: &str = "allocations by node";
    let mut allocs = 0;
    let mut nodes = 0;
    for (id, load) in &state.by_node {
        for serial in &load.allocs {
            let alloc = state.allocs.get(serial).filter(|alloc| alloc.node_id == *id);
            agrees(alloc.is_some(), INDEX, id)?;
        }
        let is_registered = state.node(*id).is_some();
        agrees(is_registered || !load.allocs.is_empty(), INDEX, id)?;
        allocs += load.allocs.len();
        nodes += usize::from(is_registered);
    }
    agrees(allocs == state.allocs.len() && nodes == state.nodes.len(), INDEX, ITS_SIZE)
}

fn across_nodes(state: &State) -> Checked {
    let mut counts = PoolCounts::default();
    let mut rules = AntiAffinities::default();
    for &serial in state.serials.values() {
        let Some(alloc) = state.allocs.get(&serial) else { continue };
        rules.add(serial, alloc);
        state.node(alloc.node_id).inspect(|node| counts.add(&node.pool, serial, alloc));
    }
    agrees(counts == state.pool_counts, "counts by pool", "its holders")?;
    agrees(rules == state.anti_affinities, "anti-affinities by job", "its holders")
}

fn quota_usages(state: &State) -> Checked {
    const INDEX: &str = "usage by quota";
    let mut recounted = state.clone();
    recounted.recount_quotas();
    let [kept, found] = [&state.quota_usages, &recounted.quota_usages];
    agrees(kept.attached == found.attached, INDEX, "its namespaces")?;
    agrees(kept.used == found.used, INDEX, "its amounts")
}

fn system_jobs(state: &State) -> Checked {
    const INDEX: &str = "system jobs";
    let mut count = 0;
    for job in state.jobs(..).map(|record| record.job()).filter(|job| State::runs_on_new_nodes(job))
    {
        agrees(state.system_jobs.contains(&job.key()), INDEX, job.key())?;
        count += 1;
    }
    agrees(count == state.system_jobs.len(), INDEX, ITS_SIZE)
}

fn services_by_alloc(state: &State) -> Checked {
    const INDEX: &str = "services by allocation";
    let mut count = 0;
    for (alloc, keys) in &state.services_by_alloc {
        let is_its = |key| state.services.get(key).is_some_and(|held| held.alloc_id == *alloc);
        let is_right =
            !keys.is_empty() && keys.is_sorted_by(|a, b| a < b) && keys.iter().all(is_its);
        agrees(is_right, INDEX, alloc)?;
        count += keys.len();
    }
    agrees(count == state.services.len(), INDEX, ITS_SIZE)
}

fn tokens_by_secret(state: &State) -> Checked {
    const INDEX: &str = "tokens by secret";
    let access = &state.access;
    for (accessor, secret) in &access.secrets {
        let is_found = access.by_secret.get(&fingerprint(secret)) == Some(accessor);
        agrees(is_found && state.token(*accessor).is_some(), INDEX, accessor)?;
    }
    let sizes = [access.by_secret.len(), state.tokens.len()];
    agrees(sizes == [access.secrets.len(); 2], INDEX, ITS_SIZE)
}
