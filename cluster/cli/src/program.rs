//! From the arguments of this process to its exit code.

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use drover_agent::AgentBuilder;

use crate::commands::Program;
use crate::{arguments, help, show};

/// Runs the command in this process's arguments. `agent` builds any agent that it starts.
pub fn run(agent: AgentBuilder) -> ExitCode {
    let grammar = help::with_examples(Program::command(), "");
    let arguments = arguments::with_two_dashes(&grammar, std::env::args_os());
    let matches = grammar.try_get_matches_from(arguments);
    let program = match matches.and_then(|matches| Program::from_arg_matches(&matches)) {
        Ok(program) => program,
        Err(error) => {
            let _nobody_to_tell = error.print();
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    let on_error = program.error_code();
    let mut runtime = if program.is_agent() {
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
