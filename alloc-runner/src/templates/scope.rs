//! What the functions share during one rendering.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use gotmpl::Value;

use super::held::Held;
use super::limits::Limits;
use super::source::Query;
use crate::Environment;

pub(super) type Answers = BTreeMap<Query, Option<Arc<serde_json::Value>>>;
pub(super) type Map = BTreeMap<Arc<str>, Value>;

/// The queries whose answers may hold secrets.
const SECRET_SOURCES: [&str; 6] = ["caLeaf", "file", "key", "nomadVar", "secret", "tree"];

const HIDDEN: &str = "<hidden>";

pub(super) struct Scope {
    pub(super) env: Environment,
    /// Whether a key that a map lacks is an error.
    pub(super) is_strict: bool,
    pub(super) limits: Limits,
    /// The template's own text.
    text: Arc<str>,
    answers: Answers,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) used: BTreeSet<Query>,
    /// Each with the name that it may be shown by.
    pub(super) lacking: BTreeMap<Query, String>,
    /// Whether any value from now on may be made of a secret.
    pub(super) has_read_secret: bool,
    pub(super) line: usize,
    pub(super) steps: u64,
    pub(super) depth: u8,
    pub(super) scratch: Map,
    pub(super) scratch_bytes: usize,
    pub(super) held: Held,
    /// The arguments of a `print`, between their check and its call.
    pub(super) operands: Vec<Value>,
    pub(super) engine: Weak<gotmpl::Template>,
    /// Values that would have a type of their own in Go, by address, each with its further fields.
    /// Holding the value keeps the address from being used again.
    typed: HashMap<usize, (Value, Value)>,
}

fn address(value: &Value) -> Option<usize> {
    match value {
        Value::Map(map) => Some(Arc::as_ptr(map).addr()),
        Value::String(text) => Some(Arc::as_ptr(text).addr()),
        _ => None,
    }
}

impl Scope {
    pub(super) fn new(
        text: Arc<str>,
        env: Environment,
        answers: Answers,
        is_strict: bool,
        limits: Limits,
    ) -> Self {
        Self { env, is_strict, limits, text, answers, state: Mutex::default() }
    }

    /// `value` for a message, which more people may read than a secret. Since functions can change a
    /// secret beyond recognition, only what the job itself says is shown once one has been read.
    pub(super) fn shown<'a>(&self, value: &'a str) -> &'a str {
        let is_safe = !self.state().has_read_secret || self.text.contains(&format!("\"{value}\""));
        if is_safe { value } else { HIDDEN }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The answer, if there is one. Without it the rendering is void, unless the thing `may_be_absent` and is known to be.
    pub(super) fn ask(
        &self,
        function: &'static str,
        args: Vec<String>,
        may_be_absent: bool,
    ) -> Option<Arc<serde_json::Value>> {
        let query = Query { function, args };
        let answer = self.answers.get(&query);
        if answer.is_none_or(|value| value.is_none() && !may_be_absent) {
            let name = match self.shown(query.subject()) {
                HIDDEN => format!("{function}({HIDDEN}) on line {}", self.state().line),
                subject => format!("{function}({subject})"),
            };
            self.state().lacking.entry(query.clone()).or_insert(name);
        }
        let mut state = self.state();
        state.has_read_secret |=
            SECRET_SOURCES.contains(&function) && answer.is_some_and(Option::is_some);
        state.used.insert(query);
        answer?.clone()
    }

    /// Gives a map or a string the `fields`. A key that such a map lacks reads as "", as in a Go map of strings.
    pub(super) fn typed(&self, value: Value, fields: Value) -> Value {
        self.state()
            .typed
            .extend(address(&value).map(|address| (address, (value.clone(), fields))));
        value
    }

    pub(super) fn fields_of(&self, value: &Value) -> Option<Value> {
        self.state().typed.get(&address(value)?).map(|(_, fields)| fields.clone())
    }
}

/// The engine's strings are UTF-8. So that a decoded key store can still be written, a byte that
/// is not stands as one of the last 256 code points, which are for private use.
const RAW_BYTES: u32 = 0x10_FF00;

/// `bytes` as a template holds them, so that its result has them unchanged.
pub fn text_from(bytes: &[u8]) -> String {
    let raw = |byte: &u8| char::from_u32(RAW_BYTES + u32::from(*byte));
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if u32::from(letter) < RAW_BYTES {
                text.push(letter)
            } else {
                text.extend(letter.encode_utf8(&mut [0; 4]).as_bytes().iter().filter_map(raw))
            }
        }
        text.extend(chunk.invalid().iter().filter_map(raw));
    }
    text
}

pub(super) fn bytes_from(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for letter in text.chars() {
        match u32::from(letter).checked_sub(RAW_BYTES) {
            Some(byte) => bytes.push(byte as u8),
            None => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}
