//! Collects a job's problems, each with the path of its field.

use std::collections::BTreeSet;

use crate::{Diagnostic, FieldPath};

/// How many warnings are kept, and as many errors again. More would help nobody.
const MOST_PROBLEMS: usize = 1000;
/// The most bytes of a message; one can quote a huge name.
const LONGEST_MESSAGE: usize = 1000;

/// Adds `problem`, unless there are too many. A job with an error never ends up without one.
pub(super) fn note(found: &mut Vec<Diagnostic>, mut problem: Diagnostic) {
    let has_room = found.len() < MOST_PROBLEMS * (1 + usize::from(problem.is_error()));
    if has_room || (problem.is_error() && !found.last().is_some_and(Diagnostic::is_error)) {
        problem.message.truncate(problem.message.floor_char_boundary(LONGEST_MESSAGE));
        problem.message.shrink_to_fit();
        found.push(problem);
    }
}

/// A path that lives on the stack, so that a sound job is checked without allocating.
#[derive(Clone, Copy)]
pub(super) enum Trail<'a> {
    Root,
    Field(&'a Trail<'a>, &'a str),
    Item(&'a Trail<'a>, usize),
}

impl Trail<'_> {
    pub(super) fn path(&self) -> FieldPath {
        match self {
            Self::Root => FieldPath::root(),
            Self::Field(outer, name) => outer.path().field(name),
            Self::Item(outer, position) => outer.path().item(*position),
        }
    }

    /// How a message names this place: `MaxParallel` is `max_parallel`, as in a job file.
    pub(super) fn subject(&self) -> String {
        match self {
            Self::Root => "the job".to_owned(),
            Self::Item(outer, _) => format!("an item of {}", outer.subject()),
            Self::Field(Self::Item(Self::Field(_, list), _), name)
                if let Some(written) = written_name(list, name) =>
            {
                format!("`{written}`")
            }
            Self::Field(_, name) => {
                // A job file leaves the unit out of the name.
                let name = name.trim_end_matches("MB");
                let mut words = String::new();
                let mut after_lower = false;
                for character in name.chars() {
                    if after_lower && character.is_ascii_uppercase() {
                        words.push('_');
                    }
                    after_lower = character.is_ascii_lowercase();
                    words.push(character.to_ascii_lowercase());
                }
                format!("`{words}`")
            }
        }
    }
}

/// What a job file calls a field of an item of `list`, if that is another word altogether.
fn written_name(list: &str, field: &str) -> Option<&'static str> {
    match (list, field) {
        ("Constraints" | "Affinities", "Operand") => Some("operator"),
        ("Artifacts", "GetterMode") => Some("mode"),
        ("ReservedPorts" | "DynamicPorts", "Value") => Some("static"),
        _ => None,
    }
}

/// The place being checked, and the problems found so far.
pub(super) struct Check<'a> {
    pub(super) trail: Trail<'a>,
    pub(super) found: &'a mut Vec<Diagnostic>,
}

impl<'a> Check<'a> {
    pub(super) fn root(found: &'a mut Vec<Diagnostic>) -> Self {
        Self { trail: Trail::Root, found }
    }

    pub(super) fn field<'b>(&'b mut self, name: &'b str) -> Check<'b> {
        Check { trail: Trail::Field(&self.trail, name), found: self.found }
    }

    pub(super) fn item(&mut self, position: usize) -> Check<'_> {
        Check { trail: Trail::Item(&self.trail, position), found: self.found }
    }

    /// Notes a problem at this place.
    pub(super) fn push(&mut self, problem: Diagnostic) {
        note(self.found, problem.at(self.trail.path()));
    }

    pub(super) fn error(&mut self, message: impl Into<String>) {
        self.push(Diagnostic::error(message));
    }

    /// Notes `message` at the field `name` unless the rule `holds`.
    pub(super) fn require(&mut self, name: &str, holds: bool, message: &str) {
        if !holds {
            self.field(name).error(message);
        }
    }

    /// Checks each of `items`, the list in the field `name`.
    pub(super) fn each<T>(
        &mut self,
        name: &str,
        items: &[T],
        mut rules: impl FnMut(&T, &mut Check<'_>),
    ) {
        let mut list = self.field(name);
        for (position, item) in items.iter().enumerate() {
            rules(item, &mut list.item(position));
        }
    }

    /// Checks the block in the field `name`, if there is one.
    pub(super) fn some<T>(
        &mut self,
        name: &str,
        block: Option<&T>,
        rules: impl FnOnce(&T, &mut Check<'_>),
    ) {
        if let Some(block) = block {
            rules(block, &mut self.field(name));
        }
    }

    /// Notes each `noun` in the list `name` that repeats the name of an earlier one.
    pub(super) fn distinct<'n>(
        &mut self,
        name: &str,
        noun: &str,
        names: impl Iterator<Item = &'n str>,
    ) {
        let mut seen = BTreeSet::new();
        for (position, repeated) in names.enumerate().filter(|&(_, name)| !seen.insert(name)) {
            self.field(name).item(position).error(format!("{noun} {repeated:?} is defined twice"));
        }
    }
}

impl Check<'_> {
    /// A task's folder is one below its allocation's, which `destination` must not leave.
    pub(super) fn require_within(&mut self, field: &'static str, destination: &str) {
        let depth = destination.split('/').try_fold(1_usize, |depth, part| match part {
            ".." => depth.checked_sub(1),
            "" | "." => Some(depth),
            _ => Some(depth + 1),
        });
        self.require(field, depth.is_some(), "the `destination` escapes the allocation's folder");
    }
}
