//! A template that has been read, and its rendering.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use drover_model::job::Template;
use drover_model::nearest;
use gotmpl::parse::{ListNode, Parser};
use gotmpl::{TemplateError, Value};

use super::functions::{self, Call};
use super::rewrite::Rewriter;
use super::scope::{Answers, LARGEST, Scope};
use super::source::Query;
use crate::Environment;

const BUILT_IN: [&str; 18] = [
    "and", "call", "eq", "ge", "gt", "html", "js", "le", "len", "lt", "ne", "not", "or", "print",
    "printf", "println", "slice", "urlquery",
];
/// The engine recurses, as far as its own limits and that of `executeTemplate` let it.
const STACK: usize = 64 << 20;
const MAIN: &str = "\0";

#[derive(Debug)]
pub(super) struct Mistake {
    pub(super) line: usize,
    pub(super) message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

pub(super) struct Program {
    trees: BTreeMap<String, ListNode>,
    is_strict: bool,
}

pub(super) struct Rendering {
    /// It means nothing while something is `lacking`.
    pub(super) text: Result<String, Mistake>,
    pub(super) used: BTreeSet<Query>,
    pub(super) lacking: BTreeSet<Query>,
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (self.0.len() + text.len() <= LARGEST).then(|| self.0.push_str(text)).ok_or(fmt::Error)
    }
}

pub(super) fn run(engine: &gotmpl::Template, name: &str, data: &Value) -> Result<String, String> {
    let mut text = Bounded(String::new());
    engine.execute_template_fmt(&mut text, name, data).map(|()| text.0).map_err(|error| match error
    {
        TemplateError::Write => format!("the result is larger than {} MiB", LARGEST >> 20),
        TemplateError::Exec(message) => message,
        other => other.to_string(),
    })
}

fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, Mistake> {
    let done = std::thread::scope(|threads| {
        std::thread::Builder::new().stack_size(STACK).spawn_scoped(threads, work).ok()?.join().ok()
    });
    done.ok_or(Mistake { line: 1, message: "the template engine has failed".into() })
}

impl Program {
    pub(super) fn parse(text: &str, block: &Template) -> Result<Self, Mistake> {
        let [left, right] = [(&block.left_delimiter, "{{"), (&block.right_delimiter, "}}")]
            .map(|(given, usual)| if given.is_empty() { usual } else { given });
        let (main, defined) = Parser::new(text, left, right).and_then(Parser::parse).map_err(
            |error| match error {
                TemplateError::Parse { line, message, .. }
                | TemplateError::Lex { line, message, .. } => Mistake { line, message },
                other => Mistake { line: 1, message: other.to_string() },
            },
        )?;
        let mut trees: BTreeMap<String, ListNode> = defined
            .into_iter()
            .map(|part| (part.name.into(), part.body))
            .chain([(MAIN.into(), main)])
            .collect();
        let mut rewriter = Rewriter::default();
        trees.values_mut().for_each(|tree| rewriter.list(tree));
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
        Ok(Self { trees, is_strict: block.error_on_missing_key })
    }

    /// This blocks.
    pub(super) fn render(&self, env: Environment, answers: Answers) -> Rendering {
        let scope = Arc::new(Scope::new(env, answers, self.is_strict));
        let engine =
            functions::all().fold(gotmpl::Template::new(""), |engine, &(name, function)| {
                let scope = Arc::clone(&scope);
                engine.func(name, move |args| {
                    let result = function(&Call { args, scope: &scope });
                    if name.starts_with('_') {
                        result
                    } else {
                        result
                            .and_then(functions::bounded)
                            .map_err(|problem| format!("{name}: {problem}"))
                    }
                    .map_err(TemplateError::Exec)
                })
            });
        let engine = Arc::new(
            self.trees
                .iter()
                .fold(engine, |engine, (name, tree)| engine.add_parse_tree(name, tree.clone())),
        );
        scope.state().engine = Arc::downgrade(&engine);
        let text = on_deep_stack(|| run(&engine, MAIN, &Value::Nil));
        let state = std::mem::take(&mut *scope.state());
        Rendering {
            text: text
                .and_then(|text| text.map_err(|message| Mistake { line: state.line, message })),
            used: state.used,
            lacking: state.lacking,
        }
    }
}
