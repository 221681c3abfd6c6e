//! The benchmark harness. To measure a `Filter` or a `Scorer` of your own, add it here.

use std::process::ExitCode;

use drover_scheduler::Scheduler;

fn main() -> ExitCode {
    drover_benches::run(Scheduler::builder())
}
