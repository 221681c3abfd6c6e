//! A whole HCL file: its variables, its locals and its one job.

use std::sync::Arc;

use drover_model::{Diagnostic, Severity};
use hcl::edit::structure::Structure;

use super::{Lowering, Part, Written, finish};
use crate::eval::{Evaluator, define_locals};
use crate::limits::Budget;
use crate::problem::{Problem, Problems};
use crate::source::Source;
use crate::table::JOB;
use crate::variables::{Inputs, Variables, arguments_only, unexpected};
use crate::{Files, Limits, syntax};

/// As much of the job in `source` as can be read, and its problems. Variables files join `sources`.
pub(crate) fn lower_file(
    source: &Source,
    inputs: &Inputs,
    files: &dyn Files,
    limits: Limits,
    sources: &mut Vec<Arc<Source>>,
) -> (Option<Part>, Vec<Diagnostic>) {
    let body = match syntax::parse_body(source, &limits) {
        Ok(body) => body,
        Err(problem) => return (None, vec![problem.in_source(source)]),
    };
    let budget = Budget::new(limits);
    let mut errors = Problems::default();
    let mut variables = Variables::new(&source.text, &budget);
    let mut locals = Vec::new();
    let mut job = None;
    for item in body.iter().take_while(|_| !budget.is_spent()) {
        match item {
            _ if errors.is_full() => break,
            Structure::Block(block) if block.has_ident("variable") => {
                variables.declare(block, &mut errors)
            }
            Structure::Block(block) if block.has_ident("variables") => {
                for line in arguments_only(&block.body, "`variables`", &mut errors) {
                    variables.declare_short(line, &mut errors);
                }
            }
            Structure::Block(block) if block.has_ident("locals") => {
                locals.extend(arguments_only(&block.body, "`locals`", &mut errors))
            }
            Structure::Block(block) if block.has_ident("job") && job.is_none() => {
                job = Some(Written::of(block))
            }
            Structure::Block(block) if block.has_ident("job") => {
                errors.push(Problem::new("a file holds only one `job`").at(Written::of(block).span))
            }
            _ => errors.push(unexpected(
                item,
                "a job file",
                &["job", "variable", "variables", "locals"],
            )),
        }
    }
    if job.is_none() && !budget.is_spent() {
        errors.push(Problem::new("the file has no `job` block"));
    }
    let mut found = variables.assign(inputs, &source.name, sources);
    let mut evaluator = Evaluator::new(&source.text, &budget, files);
    variables.define(&mut evaluator, &mut errors);
    define_locals(&locals, &mut evaluator, &mut errors);

    let mut lowering = Lowering { evaluator, errors, warnings: Problems::default(), failures: 0 };
    let job = job.map(|written| {
        let mut job = lowering.block(&JOB, written);
        let handed = finish::hand_down(&mut job, &budget);
        lowering.note(handed);
        job
    });
    // A limit can be reached where its refusal is dropped; half a job must never pass for a whole one.
    if budget.is_spent() && lowering.errors.is_empty() && found.is_empty() {
        lowering.refuse(limits.too_many_values());
    }
    let job = job.filter(|_| !lowering.has_given_up());
    found.extend(lowering.errors.in_source(source));
    for mut warning in lowering.warnings.in_source(source) {
        warning.severity = Severity::Warning;
        found.push(warning);
    }
    (job, found)
}
