//! What the functions share during one rendering.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use super::functions::is_built_in;
use super::go::{Map, Type, Value};
use super::limits::Limits;
use super::side_files::SideFile;
use super::source::Query;
use crate::Environment;

pub(super) type Answers = BTreeMap<Query, Option<Arc<serde_json::Value>>>;

/// The queries whose answers may hold secrets.
const SECRET_SOURCES: [&str; 7] =
    ["caLeaf", "file", "key", "nomadVar", "pkiCert", "secret", "tree"];

const HIDDEN: &str = "<hidden>";

/// What a rendering is given.
#[derive(Default)]
pub(super) struct Inputs {
    pub(super) env: Option<Environment>,
    pub(super) answers: Answers,
    pub(super) limits: Limits,
    /// The node's `function_denylist`.
    pub(super) denied: Vec<String>,
}

pub(super) struct Scope {
    pub(super) env: Option<Environment>,
    pub(super) limits: Limits,
    pub(super) scratch: Rc<Map>,
    /// The template's own text.
    text: String,
    answers: Answers,
    denied: Vec<String>,
    /// The maps that were changed, by address. Only they can hold themselves or a chain of any
    /// length, so they are kept until the end and then emptied one by one.
    changed: RefCell<HashMap<*const Map, Rc<Map>>>,
    state: RefCell<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) used: BTreeSet<Query>,
    /// Each with the name that it may be shown by.
    pub(super) lacking: BTreeMap<Query, String>,
    pub(super) side_files: Vec<SideFile>,
    /// Whether any value from now on may be made of a secret.
    pub(super) has_read_secret: bool,
    pub(super) line: usize,
    pub(super) depth: usize,
    /// The calls of `executeTemplate` that are open.
    pub(super) executions: u8,
    steps: u64,
}

impl Scope {
    pub(super) fn new(text: String, Inputs { env, answers, limits, denied }: Inputs) -> Self {
        let scratch = Rc::new(Map::new(Type::MAP, []));
        let (changed, state) = Default::default();
        Self { env, limits, scratch, text, answers, denied, changed, state }
    }

    /// `value` for a message, which more people may read than a secret. Since functions can change a
    /// secret beyond recognition, only what the job itself says is shown once one has been read.
    pub(super) fn shown<'a>(&self, value: &'a str) -> &'a str {
        let is_safe = !self.state().has_read_secret || self.text.contains(&format!("\"{value}\""));
        if is_safe { value } else { HIDDEN }
    }

    pub(super) fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    pub(super) fn allow(&self, function: &str) -> Result<(), String> {
        if self.denied.iter().any(|pattern| drover_model::fits_wildcards(pattern, function))
            && !is_built_in(function)
        {
            return Err(format!("{function} is disabled by the node's `function_denylist`"));
        }
        Ok(())
    }

    pub(super) fn spend(&self, steps: u64) -> Result<(), String> {
        let mut state = self.state();
        let most = self.limits.steps;
        state.steps += steps;
        let too_many = || format!("the template takes more than {most} steps");
        (state.steps <= most).then_some(()).ok_or_else(too_many)
    }

    /// `map`, for a change. One that a template can reach is changed in no other way.
    pub(super) fn change<'a>(&self, map: &'a Rc<Map>) -> Result<&'a Map, String> {
        if map.is_nil {
            return Err("a nil map cannot be changed".into());
        }
        self.changed.borrow_mut().entry(Rc::as_ptr(map)).or_insert_with(|| Rc::clone(map));
        Ok(map)
    }

    /// Each value is measured as it is made, but a change to a map within it can make it grow.
    pub(super) fn measure_anew(&self, values: &[Value]) -> Result<(), String> {
        if self.changed.borrow().is_empty() {
            return Ok(());
        }
        values.chunks(1).try_for_each(|one| self.limits.measure(one))
    }

    /// The answer, if there is one. Without it the rendering is void, unless the thing `may_be_absent` and is known to be.
    pub(super) fn ask(&self, query: Query, may_be_absent: bool) -> Option<Arc<serde_json::Value>> {
        let answer = self.answers.get(&query);
        if answer.is_none_or(|value| value.is_none() && !may_be_absent) {
            self.lack(query.clone());
        }
        let mut state = self.state();
        state.has_read_secret |=
            SECRET_SOURCES.contains(&query.function) && answer.is_some_and(Option::is_some);
        state.used.insert(query);
        answer?.clone()
    }

    /// Makes the rendering wait for another answer to `query`.
    pub(super) fn lack(&self, query: Query) {
        let name = match self.shown(query.subject()) {
            HIDDEN => format!("{}({HIDDEN}) on line {}", query.function, self.state().line),
            subject => format!("{}({subject})", query.function),
        };
        self.state().lacking.entry(query).or_insert(name);
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.changed.get_mut().values().for_each(|map| map.clear());
    }
}
