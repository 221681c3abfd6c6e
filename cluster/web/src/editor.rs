//! Writing a job, and validating, planning and running it.

use std::sync::Arc;

use askama::Template;
use drover_jobspec::Parser;
use drover_model::acl::Capability;
use drover_model::job::Labels;
use drover_model::{Diagnostic, Explanation, Index, Submission};
use drover_rpc::{Permission, calls};
use serde_json::json;

use super::diff::DiffView;
use super::form::Form;
use super::{links, page};
use crate::host::{Api, Refusal};
use crate::router::Verb::{Get, Put};
use crate::router::{Answered, Reply, Router};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/ui/run", open);
    router.on(Put, "/ui/run", submit);
}

#[derive(Clone, Default)]
struct Draft {
    source: String,
    variables: String,
    /// The `-var` flags that the job was last run with.
    flags: Labels,
    /// The namespace of the job that is edited, which its file may not name.
    namespace: String,
}

#[derive(Default, Template)]
#[template(path = "editor.html")]
struct Editor {
    draft: Draft,
    errors: String,
    warnings: String,
    is_valid: bool,
    plan: Option<Planned>,
}

struct Planned {
    diff: DiffView,
    waiting: Explanation,
    preempted: usize,
    /// The job's index when this was planned. A run is refused if that has moved.
    index: Index,
}

async fn open(api: Arc<Api>) -> Answered {
    api.require(Permission::Listing(None, Capability::ParseJob)).await?;
    let mut editor = Editor::default();
    if let Some(key) = api.text("job").map(links::job_key) {
        let record = api
            .call(calls::GetJob::new(key.clone()))
            .await?
            .ok_or_else(|| Refusal::not_found("job"))?;
        let Submission { source, variables, variable_flags: flags, .. } =
            record.current.submission.as_deref().cloned().unwrap_or_default();
        let mut job = record.job().clone();
        job.stop = false;
        let source =
            if source.is_empty() { format!("{:#}\n", json!({ "Job": job })) } else { source };
        editor.draft = Draft { source, variables, flags, namespace: key.namespace.to_string() };
    }
    editor.show(&*api)
}

async fn submit(api: Arc<Api>) -> Answered {
    api.require(Permission::Listing(None, Capability::ParseJob)).await?;
    let form = Form::read(&*api).await?;
    let flags = form
        .0
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix("var.")?.to_owned(), value.clone())))
        .collect();
    let [source, variables, namespace] =
        ["source", "variables", "namespace"].map(|name| form.text(name).to_owned());
    let mut editor =
        Editor { draft: Draft { source, variables, flags, namespace }, ..Editor::default() };
    match editor.act(&*api, &form).await {
        Ok(Some(onwards)) => Ok(onwards),
        Ok(None) => editor.show(&*api),
        Err(Refusal(status, why)) => {
            editor.errors = why;
            Ok(editor.show(&*api)?.status(status))
        }
    }
}

impl Draft {
    fn parser(&self) -> Parser {
        let parser =
            self.flags.iter().fold(Parser::new(), |parser, (name, value)| parser.var(name, value));
        if self.variables.trim().is_empty() {
            parser
        } else {
            parser.var_file("variables", self.variables.clone())
        }
    }
}

impl Editor {
    fn show(&self, api: &Api) -> Answered {
        page::show(&api.site(), "run", "Run a job", self)
    }

    /// Returns a redirect to the job's page if the job has been run.
    async fn act(&mut self, api: &Api, form: &Form) -> Result<Option<Reply>, Refusal> {
        let spec = api.check(self.draft.parser(), self.draft.source.clone()).await?;
        let names_namespace = spec.json().get("Namespace").is_some();
        let namespace = Some(&self.draft.namespace).filter(|_| !names_namespace);
        let (job, options) = api.job_of(json!({ "Job": spec.json(), "Namespace": namespace }))?;
        let lines = |found: &[Diagnostic], errors: bool| {
            found
                .iter()
                .filter(|problem| problem.is_error() == errors)
                .map(|problem| format!("{problem}\n"))
                .collect::<String>()
        };
        match form.text("action") {
            "run" => {
                let link = links::job(&job.key());
                let call = calls::RegisterJob {
                    submission: Some(Arc::new(spec.submission())),
                    expected_index: form.parse("index")?.map(Index),
                    ..calls::RegisterJob::new(job)
                };
                api.ask_with(call, options).await?;
                return Ok(Some(page::see(&link)));
            }
            "plan" => {
                let plan = api.ask_with(calls::PlanJob::new(job), options).await?.reply;
                self.warnings = lines(&plan.warnings, false);
                self.plan = Some(Planned {
                    diff: DiffView::of(&api.diff(&plan)),
                    preempted: plan.preempted.set.0.len(),
                    index: plan.expected_index(),
                    waiting: Explanation::new(plan.failures),
                });
            }
            _ => {
                let found = api.ask_with(calls::ValidateJob::new(job), options).await?.reply;
                self.errors = lines(&found, true);
                self.warnings = lines(&found, false);
                self.is_valid = self.errors.is_empty();
            }
        }
        Ok(None)
    }
}
