//! What is wrong with a job, and where.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::FieldName;

/// Whether a problem stops a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    /// The job runs, but probably not as its author meant.
    Warning,
    /// The job is refused.
    Error,
}

/// One step of a [`FieldPath`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Step {
    /// A position in a list.
    Item(usize),
    /// A key of an object.
    Field(FieldName),
}

/// A place in a job's JSON form, such as `TaskGroups[0].Tasks[1].Driver`.
///
/// A parser keeps the source position of each path, so a problem found late still gets a line.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FieldPath(Vec<Step>);

impl FieldPath {
    /// The job itself.
    pub fn root() -> Self {
        Self::default()
    }

    /// This path with the relative path `below` appended.
    #[must_use]
    pub fn join(&self, below: &Self) -> Self {
        Self([self.steps(), below.steps()].concat())
    }

    /// The path of the field `name` below this one.
    #[must_use]
    pub fn field(&self, name: &str) -> Self {
        self.with(Step::Field(name.into()))
    }

    /// The path of item `position` of this list.
    #[must_use]
    pub fn item(&self, position: usize) -> Self {
        self.with(Step::Item(position))
    }

    /// The steps from the job down.
    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    fn with(&self, step: Step) -> Self {
        self.0.iter().cloned().chain([step]).collect()
    }
}

impl FromIterator<Step> for FieldPath {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Item(item) => write!(f, "[{item}]")?,
                Step::Field(name) if position == 0 => f.write_str(name.as_str())?,
                Step::Field(name) => write!(f, ".{name}")?,
            }
        }
        Ok(())
    }
}

/// A place in a source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Location {
    /// The file's name, as the user gave it.
    pub file: String,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
    /// The bytes to underline.
    pub span: Range<usize>,
}

impl Location {
    /// The place where `span` starts in `source`.
    pub fn in_source(file: &str, source: &str, span: Range<usize>) -> Self {
        let before = &source[..source.floor_char_boundary(span.start)];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Self {
            file: file.to_owned(),
            line: before.bytes().filter(|&byte| byte == b'\n').count() + 1,
            column: before[line_start..].chars().count() + 1,
            span,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// One problem with a job or another file that a user wrote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Diagnostic {
    /// Whether it stops the job.
    pub severity: Severity,
    /// What is wrong, in lower case and without a full stop.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    /// The field that it is about.
    pub path: FieldPath,
    /// Where that field was written, if the source is at hand.
    pub location: Option<Location>,
    /// The line that it is about, from 1, if the field is a text of many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line_in_field: Option<usize>,
}

impl Diagnostic {
    /// A problem that stops the job.
    pub fn error(message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            message: message.into(),
            help: None,
            path: FieldPath::root(),
            location: None,
            line_in_field: None,
        }
    }

    /// A problem that lets the job run.
    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    /// Names the field that it is about.
    #[must_use]
    pub fn at(self, path: FieldPath) -> Self {
        Self { path, ..self }
    }

    /// Names the place in the source.
    #[must_use]
    pub fn located(self, location: Location) -> Self {
        Self { location: Some(location), ..self }
    }

    /// Says what to do about it.
    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Adds a did-you-mean if one of `known` is near `written`.
    #[must_use]
    pub fn suggest<'a>(self, written: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(written, known) {
            Some(meant) => self.help(format!("did you mean `{meant}`?")),
            None => self,
        }
    }

    /// Whether it stops the job.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => write!(f, "{location}: ")?,
            None if self.path.steps().is_empty() => {}
            None => write!(f, "{}: ", self.path)?,
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}

impl std::error::Error for Diagnostic {}

/// The name among `known` that `written` is most likely a misspelling of.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let most_edits = (written.len() / 3).clamp(1, 3);
    let written = written.to_lowercase();
    known
        .into_iter()
        .filter(|name| name.len().abs_diff(written.len()) <= most_edits && name.len() <= 256)
        .map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name))
        .filter(|&(edits, _)| edits <= most_edits)
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, name)| name)
}
