//! The list of jobs.

use askama::Template;
use drover_model::JobRecord;
use drover_rpc::calls::{ListStandings, Listed, Standing};

use super::pager::{Pager, Search};
use super::{links, page, words};
use crate::router::Router;
use crate::router::Verb::Get;

#[derive(Template)]
#[template(path = "jobs.html")]
struct Jobs {
    search: Search,
    jobs: Vec<Standing>,
    pager: Pager,
}

impl Jobs {
    /// The running allocations and children, and their total with those still to start.
    fn running(record: &JobRecord) -> (u32, u32) {
        let add = |(running, all): (u32, u32), of: &drover_model::GroupSummary| {
            (running + of.running, all + of.running + of.starting + of.queued)
        };
        let children = &record.children;
        record.summary.iter().fold((children.running, children.running + children.pending), add)
    }
}

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/ui/jobs", |api| async move {
        let listing = Pager::listing(&*api);
        let search = Search::by_namespace_too(&*api).await?;
        let mut call = ListStandings::new(listing.clone());
        call.search.clone_from(&search.text);
        let mut jobs = api.call(call).await?;
        let pager = Pager::cut(&*api, &mut jobs, |job| job.record.position(&listing));
        page::show(&api.site(), "jobs", "Jobs", &Jobs { search, jobs, pager })
    });
}
