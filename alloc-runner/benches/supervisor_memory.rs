//! Measures the proportional set size (PSS) of a task's supervisor.
//!
//! `cargo bench -p drover-alloc-runner --bench supervisor_memory [-- PROGRAM]` measures this binary
//! as the supervisor, or `PROGRAM`. Each task has written 256 KiB, so the buffers are in use.

use std::error::Error;

use drover_alloc_runner::supervisor::{self, Supervisor};
use drover_alloc_runner::{AllocRunner, LogStart, RawExec, Runtime, Stream};
use drover_model::{AllocId, testing};

const SCRIPT: &str = "head -c 262144 /dev/zero >&2; echo $PPID; exec sleep 600";
const AIM_BYTES: usize = 1_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    supervisor::run_if_requested();
    let program = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let supervisor = program.map_or_else(Supervisor::default, Supervisor::at);
    tokio::runtime::Runtime::new()?.block_on(async {
        for count in [1, 10, 100] {
            let dir = tempfile::tempdir()?;
            let driver = RawExec::new(dir.path().join("runs")).supervisor(supervisor.clone());
            let builder = Runtime::builder(testing::node(1), dir.path().join("allocs"));
            let runtime = builder.driver("raw_exec", driver).build()?;
            let alloc =
                |n| testing::service_job("idle").script(SCRIPT).alloc(AllocId::from_u128(n));
            let runners: Vec<_> = (0..count).map(|number| runtime.run(alloc(number))).collect();
            let each = mean_pss_bytes(&runners).await;
            for runner in &runners {
                runner.destroy().await?;
            }
            let each = each?;
            println!("{count:>3} tasks: {} KiB of PSS a supervisor", each / 1024);
            if count == 100 && each >= AIM_BYTES {
                return Err("a supervisor takes 1 MB or more".into());
            }
        }
        Ok(())
    })
}

async fn mean_pss_bytes(runners: &[AllocRunner]) -> Result<usize, Box<dyn Error>> {
    let mut pids = Vec::new();
    for runner in runners {
        let mut logs = runner.logs("main", Stream::Stdout, LogStart::FromStart(0), true).await?;
        pids.push(String::from_utf8(logs.next().await?.ok_or("a task did not start")?.data)?);
    }
    let mut total_kib = 0;
    for pid in &pids {
        let rollup = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", pid.trim()))?;
        let pss = rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"));
        total_kib += pss.ok_or("the kernel reports no PSS")?.trim().parse::<usize>()?;
    }
    Ok(total_kib * 1024 / pids.len())
}
