//! Go's values, and how Go's libraries print, parse and encode them. Nothing here knows of templates.

pub(super) mod format;
pub(super) mod json;
mod memory;
pub(super) mod pattern;
pub(super) mod spew;
pub(super) mod strings;
pub(super) mod time;
pub(super) mod toml;
mod types;
mod value;
pub(super) mod yaml;

pub(super) use memory::{VALUE_BYTES, held_bytes};
pub(super) use types::{AsJson, Shape, Type};
pub(super) use value::{Key, Map, Record, Value};
