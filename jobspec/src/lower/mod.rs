//! From HCL's blocks to Nomad's job JSON, by the table.

mod argument;
mod dynamic;
mod file;
pub(crate) mod finish;
mod open;
mod part;
mod single;

use hcl::edit::structure::{self, Attribute, Body, Structure};

pub(crate) use file::lower_file;
pub(crate) use part::{Part, Place};
pub(crate) use single::lower_single;

use crate::eval::Evaluator;
use crate::limits::Size;
use crate::problem::{Problem, Problems, Span, span_of};
use crate::table::{Block, Field, Kind, Unset};
use crate::value::OBJECT_BYTES;

/// A block as it was written, or as one round of a `dynamic` block gives it.
struct Written<'a> {
    name: &'a str,
    span: Span,
    labels: Vec<Part>,
    body: &'a Body,
}

impl<'a> Written<'a> {
    fn of(block: &'a structure::Block) -> Self {
        let labels: Vec<_> =
            block.labels.iter().map(|label| Part::new(label.as_str(), span_of(label))).collect();
        let name = span_of(&block.ident);
        let span = name.start..labels.last().map_or(name.end, |label| label.span().end);
        Self { name: block.ident.as_str(), span, labels, body: &block.body }
    }
}

struct Lowering<'a> {
    evaluator: Evaluator<'a>,
    errors: Problems,
    warnings: Problems,
    /// Counts what `errors` leaves out too: repeats, and the consequences of earlier ones.
    failures: usize,
}

impl<'a> Lowering<'a> {
    fn note<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        self.failures += usize::from(result.is_err());
        self.errors.note(result)
    }

    fn refuse(&mut self, problem: Problem) {
        self.note::<()>(Err(problem));
    }

    fn has_given_up(&self) -> bool {
        self.errors.is_full() || self.evaluator.budget.is_spent()
    }

    /// Pays for a block with `fields` fields.
    fn start(&mut self, span: &Span, fields: usize) -> Part {
        let paid = self.evaluator.budget.emit(Size { values: 1 + fields, bytes: OBJECT_BYTES });
        self.note(paid.map_err(|problem| problem.at(span.clone())));
        Part::object(span.clone())
    }

    /// The items of `body`, each paid for when it is reached: a `dynamic` block reads them again and again.
    fn each_item(&mut self, body: &'a Body, mut read: impl FnMut(&mut Self, &'a Structure)) {
        for item in body.iter() {
            let paid = self.evaluator.budget.work(8).map_err(|problem| problem.at(span_of(item)));
            if self.note(paid).is_none() || self.has_given_up() {
                return;
            }
            let failures = self.failures;
            read(self, item);
            if self.failures > failures {
                let paid = self.evaluator.budget.work(crate::eval::STEPS_PER_ERROR);
                self.note(paid);
            }
        }
    }

    fn block(&mut self, block: &Block, mut written: Written<'a>) -> Part {
        let failures = self.failures;
        let mut part = self.start(&written.span, block.fields.len());
        self.require_labels(&written, block.label.is_some());
        if let (Some(name), Some(label)) = (block.label, written.labels.pop()) {
            part.set(name, label);
        }
        self.each_item(written.body, |this, item| match item {
            Structure::Attribute(line) => {
                match block.field(&line.key).filter(|field| field.kind.is_argument()) {
                    Some(field) => this.argument_into(&mut part, field, line),
                    None => this.refuse(misplaced(
                        block,
                        written.name,
                        "argument",
                        &line.key,
                        span_of(&line.key),
                    )),
                }
            }
            Structure::Block(inner) => {
                let result = this.expand(inner, |this, inner| {
                    match block.field(inner.name).filter(|field| field.kind.is_block()) {
                        Some(field) => this.block_into(&mut part, field, inner),
                        None => {
                            Err(misplaced(block, written.name, "block", inner.name, inner.span))
                        }
                    }
                });
                this.note(result);
            }
        });
        for field in block.fields {
            match (field.unset, field.kind) {
                (Unset::Absent, _) => {}
                (Unset::Zero, Kind::Text) => part.fill(field.json, ""),
                (Unset::Zero, Kind::Flag) => part.fill(field.json, false),
                (Unset::Zero, _) => part.fill(field.json, 0),
                (Unset::Is(value), _) => part.fill(field.json, value()),
                (Unset::Refused, _) if part.has(field.json) || self.failures > failures => {}
                (Unset::Refused, _) => self.refuse(
                    Problem::new(format!("`{}` needs `{}`", written.name, field.name))
                        .at(part.span()),
                ),
            }
        }
        self.note(block.finish.map_or(Ok(()), |finish| finish(&mut part)));
        part.place.damaged = self.failures > failures;
        part
    }

    fn require_labels(&mut self, written: &Written<'_>, wanted: bool) {
        if written.labels.len() != usize::from(wanted) {
            let name = written.name;
            let message = if wanted {
                format!("`{name}` needs one name, as in `{name} \"web\" {{`")
            } else {
                format!("`{name}` takes no name")
            };
            self.refuse(Problem::new(message).at(written.span.clone()));
        }
    }

    fn argument_into(&mut self, part: &mut Part, field: &Field, line: &'a Attribute) {
        let value = if part.has(field.json) {
            Err(repeated(field).at(span_of(&line.key)))
        } else {
            self.argument(field, line)
        };
        match self.note(value) {
            Some(value) if value.json.is_null() => {}
            Some(value) => part.set(field.json, value),
            None => {}
        }
    }

    fn block_into(
        &mut self,
        part: &mut Part,
        field: &Field,
        written: Written<'a>,
    ) -> Result<(), Problem> {
        match field.kind {
            Kind::Many(block) => part.push(field.json, self.block(block, written)),
            Kind::Named(block) => {
                let mut all =
                    part.take(field.json).unwrap_or_else(|| Part::object(written.span.clone()));
                let one = self.block(block, written);
                all.set(one.json["Name"].as_str().unwrap_or_default().to_owned(), one);
                part.set(field.json, all);
            }
            _ if part.has(field.json) => return Err(repeated(field).at(written.span)),
            Kind::One(block) => part.set(field.json, self.block(block, written)),
            kind => {
                self.require_labels(&written, false);
                part.set(field.json, self.open_block(kind, &written));
            }
        }
        Ok(())
    }
}

fn repeated(field: &Field) -> Problem {
    Problem::new(format!("there can be only one `{}` here", field.name))
}

/// The complaint that the block `owner` has no such argument or block.
fn misplaced(block: &Block, owner: &str, what: &str, name: &str, span: Span) -> Problem {
    let problem = Problem::new(format!("`{owner}` has no {what} `{name}`")).at(span);
    let holds_it = |field: &&Field| matches!(field.kind, Kind::One(inner) | Kind::Many(inner) if inner.field(name).is_some());
    match (block.field(name), block.fields.iter().rfind(holds_it)) {
        (Some(field), _) if field.kind.is_block() => {
            problem.help(format!("it is a block: write `{name} {{ ... }}`, without `=`"))
        }
        (Some(_), _) => problem.help(format!("it is an argument: write `{name} = ...`")),
        (None, Some(inner)) => problem
            .help(format!("`{}` has one", inner.name))
            .suggest(name, block.fields.iter().map(|field| field.name)),
        (None, None) => problem.suggest(name, block.fields.iter().map(|field| field.name)),
    }
}
