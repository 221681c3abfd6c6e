//! A file's problems, and how they are shown.

use std::fmt;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use drover_model::{Diagnostic, Location};

use crate::source::Source;

/// The most characters of a message that are shown; one can quote a huge value.
const WIDEST_MESSAGE: usize = 1000;

/// Problems, in the order of their lines, with the text that they point into.
///
/// `Display` shows each with its line underlined; [`Diagnostics::colored`] adds ANSI colours.
#[derive(Clone, Default)]
pub struct Diagnostics {
    found: Vec<Diagnostic>,
    sources: Vec<Arc<Source>>,
}

impl Diagnostics {
    pub(crate) fn new(
        found: impl IntoIterator<Item = Diagnostic>,
        sources: Vec<Arc<Source>>,
    ) -> Self {
        let mut found: Vec<_> = found.into_iter().collect();
        found.sort_by_cached_key(|found| match &found.location {
            Some(place) => (false, place.file.clone(), place.span.start),
            None => (true, String::new(), 0),
        });
        Self { found, sources }
    }

    /// Each problem.
    pub fn iter(&self) -> std::slice::Iter<'_, Diagnostic> {
        self.found.iter()
    }

    /// Whether there is nothing to show.
    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// Whether any problem is an error.
    pub fn has_errors(&self) -> bool {
        self.iter().any(Diagnostic::is_error)
    }

    /// What `Display` shows, coloured for a terminal.
    pub fn colored(&self) -> String {
        self.render(&Renderer::styled())
    }

    fn render(&self, renderer: &Renderer) -> String {
        let reports: Vec<_> =
            self.iter().map(|found| renderer.render(&[self.report(found)])).collect();
        reports.join("\n\n")
    }

    fn report<'a>(&'a self, found: &'a Diagnostic) -> Group<'a> {
        let level = if found.is_error() { Level::ERROR } else { Level::WARNING };
        let message = &found.message[..found.message.floor_char_boundary(WIDEST_MESSAGE)];
        let mut group = Group::with_title(level.primary_title(message));
        if let Some(place) = &found.location {
            group = match self.line_at(place) {
                Some((line, span)) => {
                    let snippet = Snippet::source(line).path(&place.file).line_start(place.line);
                    group.element(snippet.annotation(AnnotationKind::Primary.span(span)))
                }
                None => group.element(Level::NOTE.message(format!("at {place}"))),
            };
        } else if !found.path.steps().is_empty() {
            group = group.element(Level::NOTE.message(format!("in {}", found.path)));
        }
        group.elements(found.help.iter().map(|help| Level::HELP.message(help)))
    }

    /// The line where `place` starts and the part of it to underline, unless the line is huge.
    fn line_at(&self, place: &Location) -> Option<(&str, std::ops::Range<usize>)> {
        let text = &self.sources.iter().find(|source| source.name == place.file)?.text;
        let (before, after) = text.split_at_checked(place.span.start)?;
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let end = before.len() + after.find('\n').unwrap_or(after.len());
        let underlined = before.len() - start..place.span.end.clamp(before.len(), end) - start;
        (end - start <= 10_000).then(|| (&text[start..end], underlined))
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&Renderer::plain()))
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(ToString::to_string)).finish()
    }
}

impl std::error::Error for Diagnostics {}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.found.into_iter()
    }
}
