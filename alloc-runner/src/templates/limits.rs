//! How much a template may ask of its node.

use super::go::{VALUE_BYTES, Value, held_bytes};

/// The most levels of blocks, of parentheses and fields, and of a value.
pub(super) const DEEPEST: usize = 64;
/// How many of the largest values a rendering may hold at once.
const LARGEST_VALUES: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The most bytes of a result, and of any value on the way to it.
    pub(super) bytes: usize,
    /// The most pipelines and turns of loops in a rendering.
    pub(super) steps: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: 64 << 20, steps: 10_000_000 }
    }
}

impl Limits {
    /// Fails if `values` together are too large or too deep to go on with.
    pub(super) fn measure(self, values: &[Value]) -> Result<(), String> {
        fn spend(value: &Value, room: usize, depth: usize) -> Option<usize> {
            let room = room.checked_sub(VALUE_BYTES)?;
            let depth = depth.checked_sub(1)?;
            match value {
                Value::Text(text) => room.checked_sub(text.len()),
                Value::List(list) => {
                    list.items.iter().try_fold(room, |room, item| spend(item, room, depth))
                }
                Value::Map(map) => map.entries().iter().try_fold(room, |room, (key, item)| {
                    spend(item, room.checked_sub(key.bytes())?, depth)
                }),
                Value::Struct(record) | Value::Pointer(record) => {
                    record.fields().try_fold(room, |room, (_, item)| spend(item, room, depth))
                }
                _ => Some(room),
            }
        }
        let left = values.iter().try_fold(self.bytes, |room, value| spend(value, room, DEEPEST));
        left.map(drop).ok_or_else(|| self.too_large())
    }

    /// Fails if `value`, which a function has given, is too large, or too much with all others.
    pub(super) fn admit(self, value: &Value) -> Result<(), String> {
        // What exists already was measured as it was made.
        if !value.is_shared() {
            self.measure(std::slice::from_ref(value))?;
        }
        if held_bytes() / LARGEST_VALUES > self.bytes {
            let each = self.size();
            return Err(format!("its values together exceed {LARGEST_VALUES} times {each}"));
        }
        Ok(())
    }

    /// For a function that can tell the size of its result before it makes it.
    pub(super) fn room_for(self, count: usize, each: usize) -> Result<(), String> {
        (count.saturating_mul(each) <= self.bytes).then_some(()).ok_or_else(|| self.too_large())
    }

    pub(super) fn too_large(self) -> String {
        format!("a value is larger than {} or deeper than {DEEPEST} levels", self.size())
    }

    pub(super) fn size(self) -> String {
        match self.bytes % (1 << 20) {
            0 => format!("{} MiB", self.bytes >> 20),
            _ => format!("{} bytes", self.bytes),
        }
    }
}
