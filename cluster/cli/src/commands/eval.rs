//! `eval`.

use anyhow::Result;
use clap::Subcommand;

use crate::api::{self, Client, Written};
use crate::lookup;
use crate::monitor::Monitor;
use crate::show::{self, Format, Page, records, say};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Eval {
    /// List evaluations, newest first
    List {
        /// Only those of this job
        #[arg(long)]
        job: Option<String>,
        /// Only those with this status
        #[arg(long)]
        status: Option<String>,
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        format: Format,
    },
    /// Show an evaluation
    Status {
        /// Follow it, and any deployment of it, and exit as `job run` does
        #[arg(long, conflicts_with_all = ["json", "template"])]
        monitor: bool,
        #[command(flatten)]
        format: Format,
        /// Its id, or the start of it
        eval: String,
    },
}

impl Eval {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::List { job, status, page, format } => {
                let request = api
                    .get("evaluations")
                    .with("reverse", true)
                    .maybe("job", job)
                    .maybe("status", status);
                format
                    .list(page.of(request), "evals", records::EVAL_TITLES, |eval| {
                        records::eval_row(eval, &format)
                    })
                    .await
            }
            Self::Status { monitor, format, eval } => {
                let id = lookup::find(api, "evaluation", "evaluations", &eval).await?.id;
                if monitor {
                    let written = Written { eval_id: Some(id.parse()?), ..Written::default() };
                    let monitor = Monitor { detach: false, verbose: format.verbose };
                    return monitor.follow(api, &written).await;
                }
                format
                    .print(api.get(&format!("evaluation/{id}")), async |eval| {
                        status(&eval, &format);
                        Ok(())
                    })
                    .await
            }
        }
    }
}

fn status(eval: &api::Evaluation, format: &Format) {
    show::fields(&[
        ("ID", &format.id(&eval.id)),
        ("Create Time", &show::ago(eval.create_time)),
        ("Modify Time", &show::ago(eval.modify_time)),
        ("Status", &eval.status),
        ("Status Description", &eval.status_description),
        ("Type", &eval.kind),
        ("TriggeredBy", &eval.triggered_by),
        ("Job ID", &eval.job_id),
        ("Namespace", &eval.namespace),
        ("Priority", &eval.priority),
        ("Placement Failures", &!eval.failures.is_empty()),
        ("Blocked Eval", &format.id(&eval.blocked_eval)),
    ]);
    if !eval.failures.is_empty() {
        say!("\nFailed Placements");
        records::failures(&eval.failures, "");
    }
}
