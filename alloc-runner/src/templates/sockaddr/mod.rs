//! go-sockaddr's templates, which pick among this machine's addresses.

mod address;
mod functions;
mod interfaces;
mod ranges;

use std::sync::LazyLock;

use drover_model::job::Template;

use super::exec::run;
use super::functions::{Table, with_built_ins};
use super::program::{Program, on_deep_stack};
use super::scope::{Inputs, Scope};
use super::syntax::MAIN;

/// Parsing and asking the kernel take far longer than a plain step.
const STEPS: u64 = 1000;

/// The result of a template such as `{{ GetPrivateIP }}:4646`.
pub fn render(text: &str) -> Result<String, String> {
    let result = on_deep_stack(|| within(&Scope::new(text.into(), Inputs::default()), text));
    result.map_err(|mistake| mistake.message)?
}

/// Like `render`, but as a part of another template's rendering.
pub(super) fn within(scope: &Scope, text: &str) -> Result<String, String> {
    static FUNCTIONS: LazyLock<Table> = LazyLock::new(|| with_built_ins(functions::FUNCTIONS));
    scope.spend(STEPS)?;
    let line = scope.state().line;
    let program = Program::read(text, &Template::default(), &FUNCTIONS);
    let result = program
        .map_err(|mistake| mistake.message)
        .and_then(|program| run(&program, scope, MAIN, functions::list(interfaces::all()?)));
    scope.state().line = line;
    result.map_err(|problem| scope.shown(&problem).into())
}
