//! Version ranges such as `>= 1.2, < 2`.
//!
//! The `semver` crate will not do: nodes report versions like `5.15` and `1.2.3.4`, and Cargo's
//! ranges give `=` and prereleases other meanings.

use std::cmp::Ordering;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// A prerelease is in range only of a prerelease of the same numbers. Has `~>`.
    Loose,
    /// A prerelease just sorts before its release.
    Semver,
}

struct Version<'a> {
    numbers: Vec<u64>,
    prerelease: &'a str,
}

/// One part of a prerelease. Numbers sort before words.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    Number(u64),
    Word(&'a str),
}

impl<'a> Version<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim().trim_start_matches('v');
        let text = text.split_once('+').map_or(text, |(version, _build)| version);
        let end = text.find(|character: char| !character.is_ascii_digit() && character != '.');
        let (numbers, rest) = text.split_at(end.unwrap_or(text.len()));
        let numbers =
            numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        Some(Self { numbers, prerelease: rest.strip_prefix('-').unwrap_or(rest) })
    }

    /// Compares the first `length` numbers. Missing ones are 0.
    fn compare_numbers(&self, other: &Self, length: usize) -> Ordering {
        let number = |version: &Self, at: usize| version.numbers.get(at).copied().unwrap_or(0);
        (0..length).map(|at| number(self, at)).cmp((0..length).map(|at| number(other, at)))
    }

    fn parts(&self) -> impl Iterator<Item = Part<'a>> {
        self.prerelease.split('.').map(|part| part.parse().map_or(Part::Word(part), Part::Number))
    }

    fn meets(&self, bound: &str, dialect: Dialect) -> Option<bool> {
        let (operator, bound) = bound.split_at(bound.find(char::is_alphanumeric)?);
        let bound = Version::parse(bound)?;
        let numbers = self.compare_numbers(&bound, self.numbers.len().max(bound.numbers.len()));
        let is_release = self.prerelease.is_empty();
        let bound_is_release = bound.prerelease.is_empty();
        let order = numbers
            .then(is_release.cmp(&bound_is_release))
            .then_with(|| self.parts().cmp(bound.parts()));
        let is_comparable =
            dialect == Dialect::Semver || is_release || (!bound_is_release && numbers.is_eq());
        Some(match operator.trim() {
            "" | "=" => order.is_eq(),
            "!=" => order.is_ne(),
            ">" => is_comparable && order.is_gt(),
            ">=" => is_comparable && order.is_ge(),
            "<" => is_comparable && order.is_lt(),
            "<=" => is_comparable && order.is_le(),
            "~>" if dialect == Dialect::Loose => {
                let fixed = self.compare_numbers(&bound, bound.numbers.len() - 1);
                is_comparable && order.is_ge() && fixed.is_eq()
            }
            _ => return None,
        })
    }
}

/// Whether `version` meets each bound of `range`. What cannot be read does not.
pub(super) fn is_in_range(version: &str, range: &str, dialect: Dialect) -> bool {
    Version::parse(version).is_some_and(|version| {
        range.split(',').all(|bound| version.meets(bound, dialect) == Some(true))
    })
}

/// Whether each bound of `range` can be read.
pub(super) fn is_range(range: &str, dialect: Dialect) -> bool {
    let any = Version { numbers: vec![0], prerelease: "" };
    range.split(',').all(|bound| any.meets(bound, dialect).is_some())
}
