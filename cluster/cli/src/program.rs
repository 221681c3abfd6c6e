//! From the arguments of this process to its exit code.

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use drover_agent::AgentBuilder;

use crate::commands::Program;
use crate::{arguments, help, show};

/// Runs the command in this process's arguments. `agent` has the parts that an agent is made of.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     drover_cli::run(drover_agent::Agent::builder())
/// }
/// ```
pub fn run(agent: AgentBuilder) -> ExitCode {
    let grammar = Program::command();
    let arguments = arguments::with_two_dashes(&grammar, std::env::args_os());
    let parse = |grammar: clap::Command| {
        Program::from_arg_matches(&grammar.try_get_matches_from(&arguments)?)
    };
    // Help and mistakes come as errors, and only they need the other commands and the examples.
    let program = match parse(arguments::only_named(&grammar, &arguments))
        .or_else(|_| parse(help::with_examples(Program::command(), "")))
    {
        Ok(program) => program,
        Err(error) => {
            let _nobody_to_tell = error.print();
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    let on_error = program.error_code();
    let mut runtime = if program.is_agent() {
        grow_heaps_in_large_steps();
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    // Starting many tasks takes many threads, whose stacks and arenas should not linger.
    runtime.thread_keep_alive(std::time::Duration::from_secs(2));
    let outcome = runtime.enable_all().build().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(program.run(agent));
        // A thread that waits for standard input must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    ExitCode::from(outcome.unwrap_or_else(|error| {
        match error.downcast_ref::<drover_jobspec::Diagnostics>() {
            Some(diagnostics) => show::diagnostics(diagnostics),
            None => show::complain(format_args!("Error: {error:#}")),
        }
        on_error
    }))
}

/// By itself glibc grows a thread's heap with one `mprotect` for each page, which stalls the other
/// threads. This takes addresses, not memory. It is less than a heap's 64 MiB, so that empty heaps
/// are still given back.
fn grow_heaps_in_large_steps() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes two numbers, and locks what it changes.
    unsafe {
        libc::mallopt(libc::M_TOP_PAD, 48 << 20);
    }
}
