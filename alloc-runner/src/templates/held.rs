//! The memory that the values of one rendering take together.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use gotmpl::Value;

use super::limits::{Limits, VALUE_BYTES};

/// How many of the largest values a rendering may hold at once.
const LARGEST_VALUES: usize = 4;

/// Each string, list and map that a function has given, by address and with its own size.
/// The engine does not tell when it drops one, but then only this still refers to it.
#[derive(Default)]
pub(super) struct Held {
    values: HashMap<usize, (Value, usize)>,
    bytes: usize,
    /// The size past which those that were dropped are looked for.
    sweep_at: usize,
}

/// Where its content is, and how many values share that.
fn sharing(value: &Value) -> Option<(usize, usize)> {
    match value {
        Value::String(text) if !text.is_empty() => {
            Some((Arc::as_ptr(text).addr(), Arc::strong_count(text)))
        }
        Value::List(items) => Some((Arc::as_ptr(items).addr(), Arc::strong_count(items))),
        Value::Map(map) => Some((Arc::as_ptr(map).addr(), Arc::strong_count(map))),
        _ => None,
    }
}

impl Held {
    /// Counts `value`, and fails if the rendering then holds too much.
    pub(super) fn add(&mut self, value: &Value, limits: Limits) -> Result<(), String> {
        self.note(value);
        if self.bytes > self.sweep_at {
            self.sweep();
            if self.bytes / LARGEST_VALUES > limits.bytes {
                let each = limits.size();
                return Err(format!("its values together exceed {LARGEST_VALUES} times {each}"));
            }
            // A sweep costs as much as is held, so the next waits for a share of that.
            self.sweep_at = self.bytes + self.bytes / 8 + limits.bytes / 64;
        }
        Ok(())
    }

    fn note(&mut self, value: &Value) {
        let Some((address, _)) = sharing(value) else { return };
        let Entry::Vacant(slot) = self.values.entry(address) else { return };
        let content = match value {
            Value::List(items) => items.len() * VALUE_BYTES,
            Value::Map(map) => map.keys().map(|key| key.len() + VALUE_BYTES).sum(),
            other => other.as_str().map_or(0, str::len),
        };
        self.bytes += slot.insert((value.clone(), VALUE_BYTES + content)).1;
        match value {
            Value::List(items) => items.iter().for_each(|item| self.note(item)),
            Value::Map(map) => map.values().for_each(|item| self.note(item)),
            _ => {}
        }
    }

    fn sweep(&mut self) {
        // Dropping a list can free its items for the next round.
        let mut before = usize::MAX;
        while std::mem::replace(&mut before, self.values.len()) > self.values.len() {
            self.values.retain(|_, (value, _)| sharing(value).is_some_and(|(_, count)| count > 1));
        }
        self.bytes = self.values.values().map(|(_, size)| size).sum();
    }
}
