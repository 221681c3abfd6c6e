//! The handlers of the calls, one file for each family.

mod events;
mod job_plan;
mod job_reads;
mod job_writes;
mod joining;
mod keyring;
mod listing;
mod load;
mod log;
mod managed;
mod membership;
mod node_duty;
mod nodes;
mod overviews;
mod policies;
mod pools;
mod quotas;
mod redaction;
mod regions;
mod search;
mod settings;
mod snapshots;
mod standing;
mod tokens;
mod variables;
mod work;

use crate::pipeline::Endpoints;
pub(crate) use node_duty::{ReportGate, running_on};
pub(crate) use regions::Regions;

pub(crate) fn all() -> Endpoints {
    let mut endpoints = Endpoints::default();
    let families = [
        events::add,
        joining::add,
        keyring::add,
        overviews::add,
        policies::add,
        tokens::add,
        variables::add,
        job_reads::add,
        job_writes::add,
        load::add,
        log::add,
        standing::add,
        managed::add,
        membership::add,
        node_duty::add,
        nodes::add,
        pools::add,
        quotas::add,
        regions::add,
        search::add,
        settings::add,
        snapshots::add,
        work::add,
    ];
    families.into_iter().for_each(|add| add(&mut endpoints));
    endpoints
}
