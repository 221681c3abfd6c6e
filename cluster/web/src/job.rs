//! One job, its versions, and what operators do to it.

use std::sync::Arc;

use askama::Template;
use drover_model::job::Group;
use drover_model::{Deployment, GroupSummary, Job, JobKey, JobRecord, VersionRecord};
use drover_rpc::calls::{self, DeploymentAction, Listed, Standing};

use super::alloc::AllocTable;
use super::diff::DiffView;
use super::form::Form;
use super::pager::Pager;
use super::resources::{self, RuleTable};
use super::{links, page, words};
use crate::host::{Api, Refusal};
use crate::router::Verb::{Get, Put};
use crate::router::{Answered, Router};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/ui/jobs/*job", overview);
    router.on(Get, "/ui/jobs/*job/versions", versions);
    router.on(Put, "/ui/jobs/*job", act);
}

#[derive(Template)]
#[template(path = "job_head.html")]
struct Head<'a> {
    standing: &'a Standing,
    job: &'a Job,
    link: String,
    tab: &'a str,
}

impl<'a> Head<'a> {
    fn of(standing: &'a Standing, tab: &'a str) -> Self {
        let job = standing.record.job();
        Self { standing, job, link: links::job(&job.key()), tab }
    }
}

async fn find(api: &Api) -> Result<Standing, Refusal> {
    let key = links::job_key(api.part("job"));
    api.call(calls::GetStanding::new(key.clone()))
        .await?
        .ok_or_else(|| Refusal::not_found(&format!("job {key}")))
}

#[derive(Template)]
#[template(path = "job.html")]
struct Overview<'a> {
    head: Head<'a>,
    record: &'a JobRecord,
    rules: RuleTable<'a>,
    allocs: AllocTable,
    launched: Vec<Arc<JobRecord>>,
    pager: Pager,
}

impl Overview<'_> {
    fn summary(&self, group: &Group) -> GroupSummary {
        self.record.summary.iter().find(|of| of.group == group.name).cloned().unwrap_or_default()
    }

    fn can_promote(deployment: &Deployment) -> bool {
        deployment.status.is_active()
            && deployment.groups.iter().any(|group| group.awaits_promotion())
    }

    /// The newest stable version before the one that `deployment` rolls out.
    fn fallback(&self, deployment: &Deployment) -> Option<u64> {
        let is_fallback = |version: &&VersionRecord| {
            version.stable && version.spec.version < deployment.job_version
        };
        self.record.versions().find(is_fallback).map(|version| version.spec.version)
    }

    fn sibling(&self, id: &drover_model::JobId) -> String {
        links::job(&JobKey::new(self.head.job.namespace.clone(), id.clone()))
    }
}

async fn overview(api: Arc<Api>) -> Answered {
    let standing = find(&*api).await?;
    let mut listing = Pager::listing(&*api);
    let job = standing.record.job();
    let mut allocs = calls::Allocs::default();
    let mut launched = Vec::new();
    listing.reverse = true;
    let pager = if job.is_template() {
        listing.namespace = Some(job.namespace.clone());
        listing.prefix = format!("{}/", job.id);
        launched = api.call(calls::ListJobs::new(listing.clone())).await?;
        Pager::cut(&*api, &mut launched, |child| child.position(&listing))
    } else {
        let call =
            calls::JobAllocs { page: Some(listing.clone()), ..calls::JobAllocs::new(job.key()) };
        allocs = api.call(call).await?;
        Pager::cut(&*api, &mut allocs.set.0, |alloc| alloc.position(&listing))
    };
    let content = Overview {
        head: Head::of(&standing, "overview"),
        record: &standing.record,
        rules: RuleTable::of(job, job.groups.iter()),
        allocs: AllocTable(allocs),
        launched,
        pager,
    };
    page::show(&api.site(), "jobs", job.id.as_str(), &content)
}

#[derive(Template)]
#[template(path = "versions.html")]
struct Versions<'a> {
    head: Head<'a>,
    /// Each version, with its diff from the previous one if that is still kept.
    versions: Vec<(&'a VersionRecord, Option<DiffView>)>,
}

async fn versions(api: Arc<Api>) -> Answered {
    let standing = find(&*api).await?;
    let before = standing.record.earlier.iter().map(Some).chain([None]);
    let versions = standing.record.versions().zip(before).map(|(version, before)| {
        (
            version,
            before.map(|before| {
                DiffView::of(&drover_jobspec::diff(Some(&before.spec.job), &version.spec.job))
            }),
        )
    });
    let content = Versions { head: Head::of(&standing, "versions"), versions: versions.collect() };
    page::show(&api.site(), "jobs", standing.record.job().id.as_str(), &content)
}

async fn act(api: Arc<Api>) -> Answered {
    let key = links::job_key(api.part("job"));
    let form = Form::read(&*api).await?;
    let steer = async |action: DeploymentAction| {
        let deployment = form
            .parse("deployment")?
            .ok_or_else(|| Refusal::invalid("the form names no deployment"))?;
        api.call(calls::UpdateDeployment::new(deployment, action)).await
    };
    match form.text("action") {
        "promote" => steer(DeploymentAction::Promote(Vec::new())).await,
        "fail" => steer(DeploymentAction::Fail).await,
        "stop" => api.call(calls::StopJob::new(key.clone())).await,
        "launch" => api.call(calls::ForceLaunch::new(key.clone())).await,
        "revert" => {
            let call = calls::RevertJob {
                job: key.clone(),
                version: form
                    .parse("version")?
                    .ok_or_else(|| Refusal::invalid("the form names no version"))?,
                expected_version: form.parse("newest")?,
            };
            api.call(call).await
        }
        other => Err(Refusal::invalid(format!("{other:?} cannot be done to a job"))),
    }?;
    Ok(page::see(&links::job(&key)))
}
