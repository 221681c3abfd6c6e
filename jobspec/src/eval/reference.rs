//! Names, and the attributes, indexes and splats that follow them.

use hcl::edit::Decorated;
use hcl::edit::expr::{Expression, TraversalOperator};

use super::{Definitions, Evaluator};
use crate::limits::Size;
use crate::problem::{Problem, Span, span_of};
use crate::value::Value;

type Steps = [Decorated<TraversalOperator>];

/// The key of a step such as `.name` or `["name"]`.
pub(super) fn constant_key(step: &TraversalOperator) -> Option<&str> {
    match step {
        TraversalOperator::GetAttr(name) => Some(name.as_str()),
        TraversalOperator::Index(key) => key.as_str(),
        _ => None,
    }
}

fn is_constant(step: &TraversalOperator) -> bool {
    constant_key(step).is_some()
        || matches!(
            step,
            TraversalOperator::LegacyIndex(_) | TraversalOperator::Index(Expression::Number(_))
        )
}

impl<'a> Evaluator<'a> {
    pub(super) fn traverse(
        &mut self,
        root: &'a Expression,
        steps: &'a Steps,
    ) -> Result<Value, Problem> {
        let (value, taken) = match root.as_variable() {
            Some(name) => self.resolve(name.as_str(), span_of(root), steps)?,
            None => (self.eval(root)?, 0),
        };
        self.follow(value, &steps[taken..], 0)
    }

    /// The value of a name, and how many of the steps after it belong to it.
    fn resolve(&self, name: &str, span: Span, steps: &Steps) -> Result<(Value, usize), Problem> {
        if let Some((_, value)) = self.bindings.iter().rfind(|(bound, _)| *bound == name) {
            return Ok((value.clone(), 0));
        }
        let (definitions, what) = match name {
            _ if self.files.is_none() => {
                return Err(Problem::new(format!("a variable's value cannot refer to `{name}`"))
                    .help("put text in quotes, and write `$${...}` for a reference that is resolved on the node"));
            }
            "var" => (&self.variables, "variable"),
            "local" => (&self.locals, "local"),
            _ => {
                let taken = steps.iter().take_while(|step| is_constant(step)).count();
                let end = steps[..taken].last().map_or(span.end, |last| span_of(last).end);
                return Ok((self.made(self.runtime_reference(span.start..end).into())?, taken));
            }
        };
        let Some(key) = steps.first().and_then(|step| constant_key(step)) else {
            return Ok((self.all_of(definitions)?, 0));
        };
        match definitions.get(key) {
            Some(value) => Ok((value.clone().ok_or_else(Problem::consequence)?, 1)),
            None => Err(Problem::new(format!("there is no {what} `{key}`"))
                .suggest(key, definitions.keys().map(String::as_str))),
        }
    }

    fn all_of(&self, definitions: &Definitions) -> Result<Value, Problem> {
        let known = definitions
            .iter()
            .filter_map(|(name, value)| Some((name.as_str().into(), value.clone()?)));
        self.budget.compute(Size {
            values: definitions.len(),
            bytes: definitions.keys().map(String::len).sum(),
        })?;
        Ok(Value::object(known))
    }

    /// The text that leaves the reference at `span` for the node to resolve.
    fn runtime_reference(&self, span: Span) -> String {
        let before = self.text[..span.start].trim_end_matches(' ');
        let after = self.text[span.end..].trim_start_matches(' ');
        if before.ends_with("${") && after.starts_with('}') {
            // As it was written, spaces and all: it may be meant for a program other than Nomad.
            return self.text[before.len() - 2..=self.text.len() - after.len()].to_owned();
        }
        // Spaces between its steps are dropped, so that formatting cannot change it.
        let mut quoted = false;
        let tight = self.text[span].replace(
            |next: char| {
                quoted ^= next == '"';
                !quoted && next.is_whitespace()
            },
            "",
        );
        format!("${{{tight}}}")
    }

    fn follow(
        &mut self,
        mut value: Value,
        mut steps: &'a Steps,
        splats: usize,
    ) -> Result<Value, Problem> {
        if splats > crate::limits::MAX_DEPTH {
            return Err(crate::limits::too_deep());
        }
        while let [step, rest @ ..] = steps {
            steps = rest;
            self.budget.work(1)?;
            value = match step.value() {
                TraversalOperator::GetAttr(name) => value.field(name.as_str()),
                TraversalOperator::Index(key) => {
                    let key = self.eval(key)?;
                    self.budget.work(key.size().steps())?;
                    value.index(&key)
                }
                TraversalOperator::LegacyIndex(position) => {
                    value.index(&i64::try_from(*position.value()).unwrap_or(i64::MAX).into())
                }
                splat => {
                    // `[*]` maps all that follows it over the items; `.*` only the attributes.
                    let is_mapped = |next: &&Decorated<TraversalOperator>| {
                        matches!(splat, TraversalOperator::FullSplat(_))
                            || matches!(
                                next.value(),
                                TraversalOperator::GetAttr(_) | TraversalOperator::LegacyIndex(_)
                            )
                    };
                    let mapped;
                    (mapped, steps) = rest.split_at(rest.iter().take_while(is_mapped).count());
                    self.splat(&value, mapped, splats + 1)
                }
            }
            .map_err(|problem| problem.at(span_of(step)))?;
        }
        Ok(value)
    }

    fn splat(&mut self, value: &Value, steps: &'a Steps, splats: usize) -> Result<Value, Problem> {
        let alone = if value.is_null() { &[] } else { std::slice::from_ref(value) };
        let items = value.as_items().unwrap_or(alone);
        self.budget.compute(Size::values(items.len()))?;
        let mapped = items
            .iter()
            .map(|item| self.follow(item.clone(), steps, splats))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(if matches!(value, Value::List(_) | Value::Set(_)) {
            Value::list(mapped)
        } else {
            Value::tuple(mapped)
        })
    }
}
