//! Every block and argument of a job file, and the field of Nomad's job JSON that each fills.
//!
//! The parser, its did-you-mean messages and the reference in `docs/jobs.md` all read this table.

mod connect;
mod group;
mod job;
#[cfg(test)]
mod model_fields;
#[cfg(test)]
mod reference;
mod service;
mod small_files;
mod task;

pub(crate) use job::JOB;
use serde_json::Value as Json;
pub(crate) use small_files::{NODE_POOL, QUOTA_FILE, VARIABLE_FILE};

use crate::lower::Part;
use crate::problem::Problem;

/// Rearranges a block whose JSON does not mirror what is written.
type Finish = fn(&mut Part) -> Result<(), Problem>;

pub(crate) struct Block {
    /// The field that takes its label, if it has one.
    pub(crate) label: Option<&'static str>,
    pub(crate) fields: &'static [Field],
    pub(crate) finish: Option<Finish>,
}

const fn block(fields: &'static [Field]) -> Block {
    Block { label: None, fields, finish: None }
}

const fn labelled(label: &'static str, fields: &'static [Field]) -> Block {
    Block { label: Some(label), fields, finish: None }
}

impl Block {
    const fn then(self, finish: Finish) -> Self {
        Self { finish: Some(finish), ..self }
    }

    pub(crate) fn field(&self, name: &str) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

/// An argument or a nested block.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub(crate) name: &'static str,
    /// In lower case where a block's `finish` moves it elsewhere.
    pub(crate) json: &'static str,
    pub(crate) kind: Kind,
    pub(crate) unset: Unset,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Text,
    Flag,
    Whole,
    /// A number that may have a fraction.
    Number,
    Duration,
    Texts,
    Wholes,
    /// An argument that maps names to strings.
    Map,
    /// An argument that Nomad reads and drops, with what to write in its place.
    Dropped(&'static str),
    /// A block of any names, each set to a string.
    Labels,
    /// Like `Labels`, but written as a block or as an argument.
    LabelsOrMap,
    /// Like `LabelsOrMap`, but each name is set to a whole number.
    Counts,
    /// A block of any names, each set to a list of strings.
    Headers,
    /// A block of any arguments and blocks, which only their receiver understands.
    Opaque,
    One(&'static Block),
    Many(&'static Block),
    /// Many, kept by label.
    Named(&'static Block),
}

impl Kind {
    pub(crate) fn is_block(self) -> bool {
        use Kind::*;
        matches!(self, Labels | LabelsOrMap | Counts | Headers | Opaque)
            || matches!(self, One(_) | Many(_) | Named(_))
    }

    pub(crate) fn is_argument(self) -> bool {
        !self.is_block() || matches!(self, Self::LabelsOrMap | Self::Counts)
    }
}

/// What Nomad's JSON holds for a field that is not written.
#[derive(Clone, Copy)]
pub(crate) enum Unset {
    Absent,
    /// `""`, `false` or 0. Such a field cannot be set to `null`.
    Zero,
    Is(fn() -> Json),
    Refused,
}

/// A field that is left out of the JSON unless it is written.
const fn optional(name: &'static str, json: &'static str, kind: Kind) -> Field {
    Field { name, json, kind, unset: Unset::Absent }
}

/// A field that is always in the JSON.
const fn plain(name: &'static str, json: &'static str, kind: Kind) -> Field {
    Field { name, json, kind, unset: Unset::Zero }
}

const fn required(name: &'static str, json: &'static str, kind: Kind) -> Field {
    Field { name, json, kind, unset: Unset::Refused }
}

const fn preset(name: &'static str, json: &'static str, kind: Kind, value: fn() -> Json) -> Field {
    Field { name, json, kind, unset: Unset::Is(value) }
}
