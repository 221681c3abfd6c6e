//! A template that has been read, and its rendering.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::job::Template;
use gotmpl::parse::ListNode;

use super::balance;
use super::check::check;
use super::exec::run;
use super::functions::{self, Table};
use super::go::Value;
use super::scope::{Inputs, Scope};
use super::side_files::SideFile;
use super::source::Query;
use super::syntax::{self, MAIN, Mistake};
use super::trimming::guarded;

/// Parsing and rendering recurse, as far as the limits on nesting let them.
const STACK: usize = 64 << 20;
pub(super) const ENGINE_FAILURE: &str = "the template engine has failed";

pub(super) struct Program {
    text: String,
    trees: BTreeMap<String, ListNode>,
    pub(super) functions: &'static Table,
    /// Whether a key that a map lacks is an error.
    pub(super) is_strict: bool,
}

pub(super) struct Rendering {
    /// It means nothing while something is `lacking`.
    pub(super) text: Result<String, Mistake>,
    pub(super) side_files: Vec<SideFile>,
    pub(super) used: BTreeSet<Query>,
    /// Each with the name that it may be shown by.
    pub(super) lacking: BTreeMap<Query, String>,
}

pub(super) fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, Mistake> {
    let done = std::thread::scope(|threads| {
        std::thread::Builder::new().stack_size(STACK).spawn_scoped(threads, work).ok()?.join().ok()
    });
    done.ok_or(Mistake { line: 1, message: ENGINE_FAILURE.into() })
}

impl Program {
    pub(super) fn parse(text: &str, block: &Template) -> Result<Self, Mistake> {
        on_deep_stack(|| Self::read(text, block, &functions::ALL))?
    }

    /// This needs a deep stack.
    pub(super) fn read(
        text: &str,
        block: &Template,
        functions: &'static Table,
    ) -> Result<Self, Mistake> {
        let [left, right] = [(&block.left_delimiter, "{{"), (&block.right_delimiter, "}}")]
            .map(|(given, usual)| if given.is_empty() { usual } else { given });
        balance::check(text, left, right)?;
        let text = &guarded(text, left, right);
        let mut trees = syntax::trees(text, left, right)?;
        let mistakes = trees.values_mut().filter_map(|tree| check(tree, text, functions).err());
        match mistakes.min_by_key(|mistake| mistake.line) {
            Some(first) => Err(first),
            None => Ok(Self {
                text: text.into(),
                trees,
                functions,
                is_strict: block.error_on_missing_key,
            }),
        }
    }

    pub(super) fn tree(&self, name: &str) -> Option<&ListNode> {
        self.trees.get(name)
    }

    /// This blocks.
    pub(super) fn render(&self, inputs: Inputs) -> Rendering {
        let rendering = on_deep_stack(|| {
            let scope = Scope::new(self.text.clone(), inputs);
            let text = run(self, &scope, MAIN, Value::Nil);
            let state = std::mem::take(&mut *scope.state());
            Rendering {
                text: text.map_err(|message| Mistake { line: state.line, message }),
                side_files: state.side_files,
                used: state.used,
                lacking: state.lacking,
            }
        });
        rendering.unwrap_or_else(|mistake| Rendering {
            text: Err(mistake),
            side_files: Vec::new(),
            used: BTreeSet::new(),
            lacking: BTreeMap::new(),
        })
    }
}
