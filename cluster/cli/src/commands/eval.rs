//! `eval`.

use anyhow::Result;
use clap::Subcommand;

use crate::api::{self, Client};
use crate::show::{self, Format, records, say};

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
        /// Only those that pass this filter
        #[arg(long)]
        filter: Option<String>,
        /// At most this many
        #[arg(long)]
        per_page: Option<u32>,
        #[command(flatten)]
        format: Format,
    },
    /// Show an evaluation
    Status {
        #[command(flatten)]
        format: Format,
        /// Its id, or the start of it
        eval: String,
    },
}

impl Eval {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::List { job, status, filter, per_page, format } => {
                let request = api
                    .get("evaluations")
                    .with("reverse", true)
                    .maybe("job", job)
                    .maybe("status", status)
                    .maybe("filter", filter)
                    .maybe("per_page", per_page);
                format
                    .list(request, "evals", records::EVAL_TITLES, |eval| {
                        records::eval_row(eval, &format)
                    })
                    .await
            }
            Self::Status { format, eval } => {
                let id = api.find("evaluation", "evaluations", &eval).await?.id;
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
