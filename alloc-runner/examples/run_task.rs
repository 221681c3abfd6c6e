//! Runs a task that keeps failing under a restart policy, with a hook that hears of each restart.

use drover_alloc_runner::{
    AllocHook, HookError, LogStart, RawExec, Runtime, Stream, TaskRestart, supervisor,
};
use drover_model::{AllocId, Period, testing};

struct Announce;

#[async_trait::async_trait]
impl AllocHook for Announce {
    async fn pre_task_restart(&mut self, restart: &TaskRestart) -> Result<(), HookError> {
        println!("restarting {}", restart.task.name());
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    supervisor::run_if_requested();
    tokio::runtime::Runtime::new()?.block_on(async {
        let dir = tempfile::tempdir()?;
        let runtime = Runtime::builder(testing::node(1), dir.path().join("allocs"))
            .driver("raw_exec", RawExec::new(dir.path().join("runs")))
            .alloc_hook(|| Announce)
            .build()?;
        let job = testing::batch_job("flaky")
            .script("echo hello from $NOMAD_ALLOC_NAME; exit 1")
            .task(|task| task.restart.delay = Period::from_millis(200));

        let runner = runtime.run(job.alloc(AllocId::from_u128(1)));
        let mut logs = runner.logs("main", Stream::Stdout, LogStart::FromStart(0), true).await?;
        while let Some(chunk) = logs.next().await? {
            print!("{}", String::from_utf8_lossy(&chunk.data));
        }
        println!("the allocation is {}", runner.wait().await.status);
        Ok(runner.destroy().await?)
    })
}
