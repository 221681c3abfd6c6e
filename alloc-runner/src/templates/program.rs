//! A template that has been read, and its rendering.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use drover_model::job::Template;
use drover_model::nearest;
use gotmpl::parse::ListNode;
use gotmpl::{TemplateError, Value};

use super::functions::{self, Call};
use super::limits::Limits;
use super::rewrite::{Depth, Rewriter};
use super::scope::{Answers, Scope};
use super::source::Query;
use super::syntax::{self, MAIN, Mistake};
use crate::Environment;

pub(super) const BUILT_IN: [&str; 18] = [
    "and", "call", "eq", "ge", "gt", "html", "js", "le", "len", "lt", "ne", "not", "or", "print",
    "printf", "println", "slice", "urlquery",
];
/// The engine recurses, as far as its own limits and that of `executeTemplate` let it.
const STACK: usize = 64 << 20;
pub(super) const ENGINE_FAILURE: &str = "the template engine has failed";

pub(super) struct Program {
    text: Arc<str>,
    trees: BTreeMap<String, ListNode>,
    is_strict: bool,
}

pub(super) struct Rendering {
    /// It means nothing while something is `lacking`.
    pub(super) text: Result<String, Mistake>,
    pub(super) used: BTreeSet<Query>,
    /// Each with the name that it may be shown by.
    pub(super) lacking: BTreeMap<Query, String>,
}

/// A text, and the most bytes that it may have.
struct Bounded(String, usize);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (self.0.len() + text.len() <= self.1).then(|| self.0.push_str(text)).ok_or(fmt::Error)
    }
}

pub(super) fn run(
    engine: &gotmpl::Template,
    limits: Limits,
    name: &str,
    data: &Value,
) -> Result<String, String> {
    let mut text = Bounded(String::new(), limits.bytes);
    engine.execute_template_fmt(&mut text, name, data).map(|()| text.0).map_err(|error| match error
    {
        TemplateError::Write => format!("the result is larger than {}", limits.size()),
        other => explain(other),
    })
}

/// The engine's error without the values that it quotes, which may be secrets.
pub(super) fn explain(error: TemplateError) -> String {
    let without_numbers = |message: &str| {
        let mut letters: Vec<char> =
            message.chars().map(|it| if it.is_ascii_digit() { 'N' } else { it }).collect();
        letters.dedup_by(|one, other| (*one, *other) == ('N', 'N'));
        String::from_iter(letters)
    };
    match error {
        TemplateError::IndexOutOfRange { .. } => "index out of range".into(),
        TemplateError::FuncPanic { name, .. } => format!("{name}: {ENGINE_FAILURE}"),
        TemplateError::Exec(message)
            if message.starts_with("slice: ") || message.starts_with("can't use ") =>
        {
            without_numbers(&message)
        }
        TemplateError::Exec(message) => message,
        other => other.to_string(),
    }
}

fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, Mistake> {
    let done = std::thread::scope(|threads| {
        std::thread::Builder::new().stack_size(STACK).spawn_scoped(threads, work).ok()?.join().ok()
    });
    done.ok_or(Mistake { line: 1, message: ENGINE_FAILURE.into() })
}

impl Program {
    pub(super) fn parse(text: &str, block: &Template) -> Result<Self, Mistake> {
        on_deep_stack(|| Self::read(text, block))?
    }

    fn read(text: &str, block: &Template) -> Result<Self, Mistake> {
        let [left, right] = [(&block.left_delimiter, "{{"), (&block.right_delimiter, "}}")]
            .map(|(given, usual)| if given.is_empty() { usual } else { given });
        let (mut trees, mut rewriter) = (syntax::trees(text, left, right)?, Rewriter::default());
        trees.values_mut().try_for_each(|tree| rewriter.list(tree, Depth::default()))?;
        let known = || functions::public().map(|(name, _)| *name).chain(BUILT_IN);
        if let Some((name, line)) = rewriter
            .0
            .into_iter()
            .filter(|(name, _)| !known().any(|known| known == name))
            .min_by_key(|(_, line)| *line)
        {
            let hint = nearest(&name, known())
                .map(|meant| format!("; did you mean `{meant}`?"))
                .unwrap_or_default();
            return Err(Mistake {
                line,
                message: format!("function {:?} is not defined{hint}", name.as_str()),
            });
        }
        Ok(Self { text: text.into(), trees, is_strict: block.error_on_missing_key })
    }

    /// This blocks.
    pub(super) fn render(&self, env: Environment, answers: Answers, limits: Limits) -> Rendering {
        let scope =
            Arc::new(Scope::new(Arc::clone(&self.text), env, answers, self.is_strict, limits));
        let engine = functions::all().fold(
            gotmpl::Template::new("").max_range_iters(limits.steps),
            |engine, &(name, function)| {
                let scope = Arc::clone(&scope);
                engine.func(name, move |args| {
                    Call { args, scope: &scope }.run(name, function).map_err(TemplateError::Exec)
                })
            },
        );
        let engine = Arc::new(
            self.trees
                .iter()
                .fold(engine, |engine, (name, tree)| engine.add_parse_tree(name, tree.clone())),
        );
        scope.state().engine = Arc::downgrade(&engine);
        let text = on_deep_stack(|| run(&engine, limits, MAIN, &Value::Nil));
        let state = std::mem::take(&mut *scope.state());
        Rendering {
            text: text
                .and_then(|text| text.map_err(|message| Mistake { line: state.line, message })),
            used: state.used,
            lacking: state.lacking,
        }
    }
}
