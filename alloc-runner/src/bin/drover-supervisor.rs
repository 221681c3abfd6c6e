//! The supervisor as a program of its own, for embedders whose `main` is not theirs to change.

fn main() -> std::process::ExitCode {
    drover_alloc_runner::supervisor::run_if_requested();
    eprintln!("drover-supervisor is started by drover-alloc-runner, once for each task");
    std::process::ExitCode::FAILURE
}
