//! An HCL file that holds one block, and no variables.

use std::sync::Arc;

use hcl::edit::structure::Structure;
use serde_json::Value as Json;

use super::{Lowering, Written};
use crate::eval::Evaluator;
use crate::limits::Budget;
use crate::problem::{Problem, Problems};
use crate::source::Source;
use crate::table::Block;
use crate::variables::unexpected;
use crate::{Diagnostics, Limits, NoFiles, syntax};

/// The JSON of the block `name`, or with `None` of the whole file, which `block` describes.
pub(crate) fn lower_single(
    source: &Arc<Source>,
    name: Option<&str>,
    block: &Block,
    limits: Limits,
) -> Result<Json, Diagnostics> {
    let body = syntax::parse_body(source, &limits)
        .map_err(|problem| Diagnostics::new([problem.in_source(source)], vec![source.clone()]))?;
    let budget = Budget::new(limits);
    let evaluator = Evaluator::new(&source.text, &budget, &NoFiles);
    let mut lowering = Lowering {
        evaluator,
        errors: Problems::default(),
        warnings: Problems::default(),
        failures: 0,
    };
    let mut found = None;
    match name {
        None => {
            found = Some(lowering.block(
                block,
                Written { name: "this file", span: 0..0, labels: Vec::new(), body: &body },
            ))
        }
        Some(name) => lowering.each_item(&body, |this, item| match item {
            Structure::Block(written) if written.has_ident(name) && found.is_none() => {
                found = Some(this.block(block, Written::of(written)))
            }
            Structure::Block(written) if written.has_ident(name) => this.refuse(
                Problem::new(format!("a file holds only one `{name}`"))
                    .at(Written::of(written).span),
            ),
            _ => this.refuse(unexpected(item, "this file", &[name])),
        }),
    }
    match found {
        _ if !lowering.errors.is_empty() => {}
        _ if budget.is_spent() => lowering.refuse(limits.too_many_values()),
        Some(part) => return Ok(part.json),
        None => lowering
            .refuse(Problem::new(format!("the file has no `{}` block", name.unwrap_or_default()))),
    }
    Err(Diagnostics::new(lowering.errors.in_source(source), vec![source.clone()]))
}
