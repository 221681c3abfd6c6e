//! `alloc logs` and `alloc fs`.

use anyhow::{Result, anyhow};
use clap::Args;
use drover_model::ClientStatus;

use super::alloc::{Tasks, find};
use crate::api::{Client, Request};
use crate::lookup;
use crate::records::File;
use crate::show::{self, row};
use crate::streams::Answers;

/// How much is read for each line that is asked for.
const BYTES_PER_LINE: u64 = 1024;

#[derive(Args)]
struct Part {
    /// Take the argument for a job, and use its newest allocation, a running one first
    #[arg(long)]
    job: bool,
    /// Wait for more at the end
    #[arg(short = 'f')]
    follow: bool,
    /// Print only the end
    #[arg(long)]
    tail: bool,
    /// With -tail, how many lines [default: 10]
    #[arg(short = 'n', requires = "tail", conflicts_with = "bytes")]
    lines: Option<u64>,
    /// With -tail, how many bytes
    #[arg(short = 'c', requires = "tail")]
    bytes: Option<u64>,
}

#[derive(Args)]
pub(super) struct Logs {
    /// Print standard error
    #[arg(long, conflicts_with = "stdout")]
    stderr: bool,
    /// Print standard output, which is the default
    #[arg(long)]
    stdout: bool,
    #[command(flatten)]
    part: Part,
    #[command(flatten)]
    tasks: Tasks,
}

#[derive(Args)]
pub(super) struct Fs {
    /// Describe the file, and do not print it
    #[arg(long)]
    stat: bool,
    #[command(flatten)]
    part: Part,
    /// The allocation's id, or the start of it
    alloc: String,
    /// The file or folder within it
    #[arg(default_value = "/")]
    path: String,
}

impl Part {
    async fn alloc(&self, api: &Client, name: &str) -> Result<String> {
        if !self.job {
            return find(api, name).await;
        }
        let (api, job) = lookup::job(api, name).await?;
        let allocs = api.job_allocations(&job).await?;
        let best = allocs
            .into_iter()
            .max_by_key(|alloc| (alloc.client_status == ClientStatus::Running, alloc.create_index));
        best.map(|alloc| alloc.id.to_string())
            .ok_or_else(|| anyhow!("the job has no allocations; `job explain {name}` says why"))
    }

    async fn print<'a>(&self, request: impl Fn() -> Request<'a>) -> Result<u8> {
        let from_end = |bytes: u64| request().with("origin", "end").with("offset", bytes);
        let bytes = match (self.tail, self.bytes, self.lines.unwrap_or(10)) {
            (false, ..) => return request().with("follow", self.follow).print().await.map(|()| 0),
            (true, Some(bytes), _) => bytes,
            (true, None, lines) => {
                let end = from_end(lines.saturating_mul(BYTES_PER_LINE))
                    .with("follow", false)
                    .bytes()
                    .await?;
                end.split_inclusive(|&byte| byte == b'\n')
                    .rev()
                    .take(lines as usize)
                    .map(|line| line.len() as u64)
                    .sum()
            }
        };
        from_end(bytes).with("follow", self.follow).print().await.map(|()| 0)
    }
}

impl Logs {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let id = self.part.alloc(api, &self.tasks.alloc).await?;
        let task = &super::exec::task_of(api, &id, self.tasks.task()).await?;
        let output = if self.stderr && !self.stdout { "stderr" } else { "stdout" };
        self.part.print(|| api.log(&id, task, output)).await
    }
}

impl Fs {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let id = self.part.alloc(api, &self.alloc).await?;
        let ask =
            |action: &str| api.get(&format!("client/fs/{action}/{id}")).with("path", &self.path);
        let files: Vec<File> = match ask("stat").read::<File>().await? {
            file if self.stat => vec![file],
            file if file.is_dir => ask("ls").read().await?,
            _ => return self.part.print(|| ask("stream").with("plain", true)).await,
        };
        let name = |file: &File| format!("{}{}", file.name, if file.is_dir { "/" } else { "" });
        show::table(
            "Mode|Size|Modified Time|Name",
            files.iter().map(|file| {
                row![file.file_mode, file.size, show::date(Some(&file.mod_time)), name(file)]
            }),
        );
        Ok(0)
    }
}
