//! Validates a job by the model's rules and by lints, and finds each problem's place in the file.

use std::collections::BTreeSet;
use std::ops::Range;

use drover_model::{Diagnostic, Job, Lint, Step};

use crate::problem::MOST_PROBLEMS;
use crate::{Diagnostics, JobSpec};

/// Finding a place in JSON reads the file again; past this much reading, problems only name their field.
const MOST_JSON_BYTES: usize = 32 << 20;

/// A job without errors.
#[derive(Clone, Debug)]
pub struct Validated {
    /// The job, with its defaults filled in.
    pub job: Job,
    /// The job's validation warnings.
    pub warnings: Diagnostics,
}

pub(crate) fn validate<'a>(
    spec: &JobSpec,
    lints: impl Iterator<Item = &'a dyn Lint>,
) -> Result<Validated, Diagnostics> {
    let (job, mut found) = match Job::from_json(&spec.json) {
        Ok(valid) => (valid.job, valid.warnings),
        Err(invalid) => (Job::decode(&spec.json).0, invalid.diagnostics),
    };
    let refused: BTreeSet<_> =
        found.iter().filter(|found| found.is_error()).map(|found| found.path.clone()).collect();
    found.extend(
        lints.flat_map(|lint| lint.check(&job)).filter(|found| !refused.contains(&found.path)),
    );
    let all = Diagnostics::new(locate(spec, found), spec.sources.clone());
    if all.has_errors() { Err(all) } else { Ok(Validated { job, warnings: all }) }
}

/// The problems of reading `spec`, and `found` with their places.
fn locate(spec: &JobSpec, mut found: Vec<Diagnostic>) -> Vec<Diagnostic> {
    found.sort_by_key(|found| !found.is_error());
    let unshown = found.len().saturating_sub(MOST_PROBLEMS);
    found.truncate(MOST_PROBLEMS);
    let source = &spec.sources[0];
    let mut all = spec.found.clone();
    let most_located =
        if spec.places.is_some() { MOST_PROBLEMS } else { MOST_JSON_BYTES / source.text.len() };
    for (position, mut problem) in found.into_iter().enumerate() {
        if spec.places.as_ref().is_some_and(|places| places.find(problem.path.steps()).damaged) {
            continue;
        }
        if problem.location.is_none() && position <= most_located {
            let span = spec.span_at(problem.path.steps());
            let line = problem.line_in_field.and_then(|line| {
                quoted_line(&source.text, &span, line)
                    .or_else(|| heredoc_line(&source.text, &span, line, value_line(spec, &problem)))
            });
            problem.location = Some(source.location(line.unwrap_or(span)));
        }
        // A warning from reading a value, such as a missing unit, explains why it is refused.
        let explains = |earlier: &Diagnostic| {
            !earlier.is_error()
                && earlier.path.steps().is_empty()
                && earlier.location == problem.location
        };
        if let Some(earlier) = all.iter().position(explains).filter(|_| problem.is_error()) {
            problem.help = all.remove(earlier).help;
        }
        // An inherited block, or the content of a `dynamic` one, has its mistakes once.
        if !all.iter().any(|earlier| {
            problem.location.is_some()
                && (&earlier.location, &earlier.message) == (&problem.location, &problem.message)
        }) {
            all.push(problem);
        }
    }
    all.extend(
        (unshown > 0)
            .then(|| Diagnostic::warning(format!("{unshown} more problems are not shown"))),
    );
    all
}

/// Line `line` of the quoted string at `span`, if that is one of several lines.
fn quoted_line(text: &str, span: &Range<usize>, line: usize) -> Option<Range<usize>> {
    let inside = text.get(span.clone())?.strip_prefix('"')?.strip_suffix('"')?;
    let before: usize =
        inside.split_inclusive("\\n").take(line.checked_sub(1)?).map(str::len).sum();
    let found = inside[before..].split("\\n").next()?;
    let start = span.start + 1 + before;
    (!found.is_empty() && found != inside).then(|| start..start + found.len())
}

/// The text of the line that `problem` is about, once its field has been evaluated.
fn value_line<'a>(spec: &'a JobSpec, problem: &Diagnostic) -> Option<&'a str> {
    let value = problem.path.steps().iter().try_fold(&spec.json, |value, step| match step {
        Step::Item(position) => value.get(position),
        Step::Field(name) => value.get(name.as_str()),
    });
    value?.as_str()?.lines().nth(problem.line_in_field?.checked_sub(1)?)
}

/// Line `line` of the heredoc that begins on the first line of `span`, if one does.
///
/// An interpolation above it may have added lines, so the nearest that reads `content` is taken.
fn heredoc_line(
    text: &str,
    span: &Range<usize>,
    line: usize,
    content: Option<&str>,
) -> Option<Range<usize>> {
    let mut end = text.get(..span.start)?.rfind('\n').map_or(0, |before| before + 1);
    let mut lines = text[end..].split_inclusive('\n').map(move |whole| {
        end += whole.len();
        let start = end - whole.trim_start().len();
        start..start + whole.trim().len()
    });
    let end_mark = text[lines.next()?].rsplit_once("<<")?.1.trim_start_matches('-');
    if end_mark.ends_with(['"', ',']) {
        return None;
    }
    let body: Vec<_> = lines.take_while(|line| text[line.clone()] != *end_mark).collect();
    let alike =
        (1..).zip(&body).filter(|(_, it)| text.get((*it).clone()) == content.map(str::trim));
    let nearest = alike.min_by_key(|(number, _)| line.abs_diff(*number)).map(|(_, found)| found);
    nearest.or(body.get(line.checked_sub(1)?)).cloned().filter(|span| !span.is_empty())
}
