//! How much a template may ask of its node.

use gotmpl::Value;

/// The most levels of blocks, of parentheses and fields, and of a value.
pub(super) const DEEPEST: usize = 64;
/// What any value counts for, besides its text.
pub(super) const VALUE_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The most bytes of a result, and of any value on the way to it.
    pub(super) bytes: usize,
    /// The most actions of a rendering, and the most turns of its loops.
    pub(super) steps: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: 64 << 20, steps: 10_000_000 }
    }
}

impl Limits {
    /// The size of `values` together, unless they are too large or too deep to go on with.
    pub(super) fn measure(self, values: &[Value]) -> Result<usize, String> {
        fn spend(value: &Value, room: usize, depth: usize) -> Option<usize> {
            let (room, depth) = (room.checked_sub(VALUE_BYTES)?, depth.checked_sub(1)?);
            match value {
                Value::String(text) => room.checked_sub(text.len()),
                Value::List(items) => {
                    items.iter().try_fold(room, |room, item| spend(item, room, depth))
                }
                Value::Map(map) => map.iter().try_fold(room, |room, (key, item)| {
                    spend(item, room.checked_sub(key.len())?, depth)
                }),
                _ => Some(room),
            }
        }
        let left = values.iter().try_fold(self.bytes, |room, value| spend(value, room, DEEPEST));
        left.map(|left| self.bytes - left).ok_or_else(|| self.too_large())
    }

    pub(super) fn bounded(self, value: Value) -> Result<Value, String> {
        self.measure(std::slice::from_ref(&value)).map(|_| value)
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
