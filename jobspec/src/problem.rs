//! A mistake at a span of the text that is being read.

use std::ops::Range;

use drover_model::{Diagnostic, nearest};

use crate::source::Source;

pub(crate) type Span = Range<usize>;

/// More problems than this help nobody, and each costs a pass over the file to locate.
pub(crate) const MOST_PROBLEMS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    /// Empty if the cause has been reported already.
    pub(crate) message: String,
    help: Option<String>,
    span: Option<Span>,
}

impl Problem {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None, span: None }
    }

    /// The failure of something that depends on a value whose own problem has been reported.
    pub(crate) fn consequence() -> Self {
        Self::new("")
    }

    /// Places it, unless a more exact place is known.
    pub(crate) fn at(mut self, span: Span) -> Self {
        self.span.get_or_insert(span);
        self
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn suggest<'a>(
        self,
        written: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        // Without a bound, many wrong names among many known ones would take quadratic time.
        match nearest(written, known.into_iter().take(200)) {
            Some(meant) => self.help(format!("did you mean `{meant}`?")),
            None => self,
        }
    }

    /// Says what was being read when it arose.
    pub(crate) fn about(self, subject: impl std::fmt::Display) -> Self {
        if self.message.is_empty() {
            return self;
        }
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub(crate) fn unplaced(self) -> Diagnostic {
        let mut diagnostic = Diagnostic::error(self.message);
        diagnostic.help = self.help;
        diagnostic
    }

    pub(crate) fn in_source(self, source: &Source) -> Diagnostic {
        let location = source.location(self.span.clone().unwrap_or_default());
        self.unplaced().located(location)
    }
}

/// The problems of one file, each once: a `dynamic` block repeats its content's mistakes.
#[derive(Default)]
pub(crate) struct Problems(Vec<Problem>);

impl Problems {
    pub(crate) fn push(&mut self, problem: Problem) {
        if !problem.message.is_empty() && !self.is_full() && !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() >= MOST_PROBLEMS
    }

    /// Notes the error, if `result` is one.
    pub(crate) fn note<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.push(problem)).ok()
    }

    pub(crate) fn in_source(self, source: &Source) -> impl Iterator<Item = Diagnostic> {
        self.0.into_iter().map(|problem| problem.in_source(source))
    }
}

/// Where a node of the syntax tree was written.
pub(crate) fn span_of(node: &impl hcl::edit::Span) -> Span {
    node.span().unwrap_or_default()
}
