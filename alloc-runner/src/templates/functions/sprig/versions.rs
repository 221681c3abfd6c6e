//! Sprig's functions on semantic versions.

use std::cmp::Ordering;

use crate::templates::functions::{Call, Entry, Outcome};
use crate::templates::go::{AsJson, Record, Shape, Value};

/// It holds the text that it was read from, and shows no field.
static VERSION: Shape = Shape {
    text: Some(|record| Version::parse(original(record)).map(|it| it.text()).unwrap_or_default()),
    json: AsJson::Text,
    ..Shape::new("semver.Version", &[])
};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_semver", 1..=1, |call| Version::whole(call.text(0)?).map(|_| value(call.any(0)))),
    ("sprig_semverCompare", 2..=2, |call| {
        let version = Version::whole(call.text(1)?)?;
        let mut fits = false;
        for all in call.text(0)?.split("||") {
            fits |= version.fits_all(all).ok_or("the constraint is not valid")?;
        }
        Ok(fits.into())
    }),
];

pub(super) const METHODS: &[Entry] = &[
    ("semver.Version.Major", 0..=0, |call| Ok(Value::Uint(of(call.receiver)?.numbers[0]))),
    ("semver.Version.Minor", 0..=0, |call| Ok(Value::Uint(of(call.receiver)?.numbers[1]))),
    ("semver.Version.Patch", 0..=0, |call| Ok(Value::Uint(of(call.receiver)?.numbers[2]))),
    ("semver.Version.Prerelease", 0..=0, |call| Ok(of(call.receiver)?.prerelease.into())),
    ("semver.Version.Metadata", 0..=0, |call| Ok(of(call.receiver)?.metadata.into())),
    ("semver.Version.Original", 0..=0, |call| {
        Ok(call.receiver.as_record().map_or("", original).into())
    }),
    ("semver.Version.Compare", 1..=1, |call| Ok(Value::int(order(call)? as i64))),
    ("semver.Version.Equal", 1..=1, |call| Ok(order(call)?.is_eq().into())),
    ("semver.Version.LessThan", 1..=1, |call| Ok(order(call)?.is_lt().into())),
    ("semver.Version.LessThanEqual", 1..=1, |call| Ok(order(call)?.is_le().into())),
    ("semver.Version.GreaterThan", 1..=1, |call| Ok(order(call)?.is_gt().into())),
    ("semver.Version.GreaterThanEqual", 1..=1, |call| Ok(order(call)?.is_ge().into())),
    ("semver.Version.IncMajor", 0..=0, |call| next(call, 0)),
    ("semver.Version.IncMinor", 0..=0, |call| next(call, 1)),
    ("semver.Version.IncPatch", 0..=0, |call| next(call, 2)),
];

fn value(text: Value) -> Value {
    Value::Pointer(Record::new(&VERSION, vec![text]))
}

fn original(record: &Record) -> &str {
    record.values.first().and_then(Value::as_str).unwrap_or_default()
}

fn of(value: &Value) -> Result<Version<'_>, String> {
    let record = value.as_record().filter(|record| record.shape.name == VERSION.name);
    Version::whole(record.map_or("", original))
}

fn order(call: &Call<'_>) -> Result<Ordering, String> {
    Ok(of(call.receiver)?.compare(&of(&call.args[0])?))
}

/// The next patch after a prerelease is its release.
fn next(call: &Call<'_>, place: usize) -> Outcome {
    let Version { mut numbers, prerelease, .. } = of(call.receiver)?;
    numbers[place] = numbers[place].saturating_add((place < 2 || prerelease.is_empty()).into());
    numbers[place + 1..].fill(0);
    Ok(value(Version { numbers, given: 3, prerelease: "", metadata: "" }.text().into()))
}

struct Version<'a> {
    numbers: [u64; 3],
    /// How many of them come before the first that is left out or is `x`.
    given: usize,
    prerelease: &'a str,
    metadata: &'a str,
}

impl<'a> Version<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
        };
        let cut = |text: &'a str, mark| match text.split_once(mark) {
            Some((rest, names)) => names.split('.').all(is_name).then_some((rest, names)),
            None => Some((text, "")),
        };
        let (rest, metadata) = cut(text.strip_prefix('v').unwrap_or(text), '+')?;
        let (rest, prerelease) = cut(rest, '-')?;
        let mut version = Self { numbers: [0; 3], given: 0, prerelease, metadata };
        for part in rest.split('.').take_while(|part| !matches!(*part, "x" | "X" | "*")) {
            *version.numbers.get_mut(version.given)? = part.parse().ok()?;
            version.given += 1;
        }
        Some(version)
    }

    /// One with no `x`.
    fn whole(text: &'a str) -> Result<Self, String> {
        let numbers = text.split(['-', '+']).next().unwrap_or_default();
        let version = Self::parse(text).filter(|_| !numbers.contains(['x', 'X', '*']));
        version.ok_or("the text is no semantic version".into())
    }

    fn text(&self) -> String {
        let [major, minor, patch] = self.numbers;
        let more = [("-", self.prerelease), ("+", self.metadata)].into_iter();
        let more = more.filter(|(_, text)| !text.is_empty()).flat_map(|(mark, text)| [mark, text]);
        format!("{major}.{minor}.{patch}{}", String::from_iter(more))
    }

    fn compare(&self, other: &Self) -> Ordering {
        // A release comes after its prereleases, and in those a number comes before a name.
        let rank = |version: &Self| {
            let names =
                version.prerelease.split('.').map(|name| name.parse::<u64>().map_err(|_| name));
            (version.numbers, version.prerelease.is_empty(), Vec::from_iter(names))
        };
        rank(self).cmp(&rank(other))
    }

    /// Those of `>=1.2, <2` or of `1.2 - 1.4`. `None` if one is not valid.
    fn fits_all(&self, constraints: &str) -> Option<bool> {
        let mut words = constraints.split([' ', ',']).filter(|word| !word.is_empty()).peekable();
        let mut fits = words.peek().map(|_| true)?;
        while let Some(word) = words.next() {
            let bound = word.trim_start_matches(['=', '!', '<', '>', '~', '^']);
            let operator = &word[..word.len() - bound.len()];
            let bound = if bound.is_empty() { words.next()? } else { bound };
            fits &= match words.next_if_eq(&"-") {
                Some(_) => self.fits(">=", bound)? & self.fits("<=", words.next()?)?,
                None => self.fits(operator, bound)?,
            };
        }
        Some(fits)
    }

    fn fits(&self, operator: &str, bound: &str) -> Option<bool> {
        let bound = Version::parse(bound)?;
        let order = self.compare(&bound);
        let given = bound.given;
        let leading = |count: usize| self.numbers[..count].cmp(&bound.numbers[..count]);
        // `1.2` stands for all that begin so.
        let loosely = if given == 3 { order } else { leading(given) };
        let first_above_zero = bound.numbers.iter().position(|number| *number > 0).unwrap_or(2);
        let fits = match operator {
            "!=" if given == 3 => return Some(order.is_ne()),
            "" | "=" => order.is_ge() && loosely.is_eq(),
            "!=" => loosely.is_ne(),
            ">" => loosely.is_gt(),
            "<" => order.is_lt(),
            ">=" | "=>" => order.is_ge(),
            "<=" | "=<" => loosely.is_le(),
            "~" | "~>" => order.is_ge() && leading(given.min(2)).is_eq(),
            "^" => order.is_ge() && leading(given.min(first_above_zero + 1)).is_eq(),
            _ => return None,
        };
        Some(fits && (self.prerelease.is_empty() || !bound.prerelease.is_empty()))
    }
}
