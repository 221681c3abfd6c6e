//! `dynamic` blocks, which stand for one block per item of a collection.

use hcl::edit::structure::{Block, Structure};

use super::{Lowering, Part, Written};
use crate::limits::Size;
use crate::problem::{Problem, span_of};
use crate::value::Value;
use crate::variables::unexpected;

const ARGUMENTS: [&str; 3] = ["for_each", "iterator", "labels"];

impl<'a> Lowering<'a> {
    /// Gives `read` each block that `block` stands for.
    pub(super) fn expand(
        &mut self,
        block: &'a Block,
        mut read: impl FnMut(&mut Self, Written<'a>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let written = Written::of(block);
        if written.name != "dynamic" {
            let labels = written.labels.iter().map(|label| label.json.as_str().map_or(0, str::len));
            self.evaluator
                .budget
                .emit(Size { values: written.labels.len(), bytes: labels.sum() })?;
            return read(self, written);
        }
        let span = written.span;
        let body = &block.body;
        let is_known = |item: &&Structure| match item {
            Structure::Attribute(line) => ARGUMENTS.contains(&line.key.as_str()),
            Structure::Block(content) => content.has_ident("content") && !content.is_labeled(),
        };
        if let Some(item) = body.iter().find(|item| !is_known(item)) {
            return Err(unexpected(
                item,
                "`dynamic`",
                &["for_each", "iterator", "labels", "content"],
            ));
        }
        let contents: Vec<_> = body.blocks().take(2).collect();
        let ([name], Some(for_each), [content]) =
            (block.labels.as_slice(), body.get_attribute("for_each"), contents.as_slice())
        else {
            return Err(Problem::new(
                "`dynamic` needs the name of a block, `for_each` and one `content` block",
            )
            .at(span));
        };
        let iterator = match body.get_attribute("iterator").map(|line| &line.value) {
            None => name.as_str(),
            Some(word) => word
                .as_variable()
                .ok_or_else(|| {
                    Problem::new("`iterator` is a name, without quotes").at(span_of(word))
                })?
                .as_str(),
        };
        let collection = self.evaluator.eval(&for_each.value)?;
        for (key, value) in
            collection.entries().map_err(|problem| problem.at(span_of(&for_each.value)))?
        {
            self.evaluator.budget.work(16).map_err(|problem| problem.at(span.clone()))?;
            self.evaluator
                .bindings
                .push((iterator, Value::object([("key".into(), key), ("value".into(), value)])));
            let result = self.labels(block).and_then(|labels| {
                read(
                    self,
                    Written {
                        name: name.as_str(),
                        span: span.clone(),
                        labels,
                        body: &content.body,
                    },
                )
            });
            self.evaluator.bindings.pop();
            result?;
            if self.has_given_up() {
                break;
            }
        }
        Ok(())
    }

    fn labels(&mut self, block: &'a Block) -> Result<Vec<Part>, Problem> {
        let Some(line) = block.body.get_attribute("labels") else { return Ok(Vec::new()) };
        let label = |text: &Value| Ok(Part::new(&*text.text()?, span_of(&line.value)));
        let labels =
            self.emitted(line)?.items().and_then(|labels| labels.iter().map(label).collect());
        labels.map_err(|problem: Problem| problem.at(span_of(&line.value)))
    }
}
