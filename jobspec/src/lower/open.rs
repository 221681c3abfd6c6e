//! Blocks that take any names: `env`, `meta`, a driver's `config` and their like.

use hcl::edit::expr::Expression;
use hcl::edit::structure::{Attribute, Structure};

use super::argument::{convert, located};
use super::{Lowering, Part, Written};
use crate::limits::{MAX_DEPTH, Size, too_deep};
use crate::problem::{Problem, span_of};
use crate::table::Kind;
use crate::value::OBJECT_BYTES;

impl<'a> Lowering<'a> {
    pub(super) fn open_block(&mut self, kind: Kind, written: &Written<'a>) -> Part {
        self.open_block_at(kind, written, 0)
    }

    fn open_block_at(&mut self, kind: Kind, written: &Written<'a>, depth: usize) -> Part {
        let failures = self.failures;
        let mut part = self.start(&written.span, 0);
        self.each_item(written.body, |this, item| {
            let result = match (item, kind) {
                (Structure::Attribute(line), _) => {
                    this.entry(kind, line).map(|value| part.set(line.key.to_string(), value))
                }
                (Structure::Block(inner), Kind::Opaque) => this
                    .nested(Written::of(inner), depth)
                    .map(|value| part.push(inner.ident.to_string(), value)),
                (Structure::Block(inner), _) => {
                    Err(Problem::new(format!("`{}` cannot hold blocks", written.name))
                        .at(span_of(&inner.ident)))
                }
            };
            this.note(result);
        });
        part.place.damaged = self.failures > failures;
        part
    }

    fn entry(&mut self, kind: Kind, line: &'a Attribute) -> Result<Part, Problem> {
        let each = match kind {
            Kind::Opaque => kind,
            Kind::Headers => Kind::Texts,
            Kind::Counts => Kind::Whole,
            _ => Kind::Text,
        };
        let json = convert(each, &self.emitted(line)?)
            .map_err(|problem| problem.at(span_of(&line.value)))?;
        // `name = { ... }` is the older spelling of a block, and so gives a list of one.
        let in_braces = self.evaluator.text[span_of(&line.value)].starts_with('{');
        let is_block =
            in_braces && matches!(line.value, Expression::Object(_) | Expression::Array(_));
        Ok(located(if is_block { vec![json].into() } else { json }, &line.value))
    }

    /// A block within an opaque one, with one more level for each of its labels.
    fn nested(&mut self, written: Written<'a>, depth: usize) -> Result<Part, Problem> {
        let depth = depth + 1 + written.labels.len();
        // Each level is a list and an object in the JSON, below the job's own levels.
        if depth > MAX_DEPTH / 3 {
            return Err(too_deep().at(written.span));
        }
        if written.name == "dynamic" {
            let problem = Problem::new(
                "`dynamic` is not expanded here, and is passed on as a block of that name",
            );
            self.warnings.push(
                problem.at(written.span.clone()).help("set an argument with a `for` expression"),
            );
        }
        let mut part = self.open_block_at(Kind::Opaque, &written, depth);
        self.evaluator.budget.emit(Size::bytes(written.name.len() + OBJECT_BYTES))?;
        for label in written.labels.iter().rev() {
            let name = label.json.as_str().unwrap_or_default();
            let mut outer = self.start(&written.span, 1);
            self.evaluator.budget.emit(Size::bytes(name.len() + OBJECT_BYTES))?;
            outer.push(name.to_owned(), part);
            part = outer;
        }
        Ok(part)
    }
}
