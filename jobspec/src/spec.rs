//! A job file that has been read.

use std::sync::Arc;

use drover_model::{Diagnostic, Step, Submission};
use serde_json::Value as Json;

use crate::lower::Place;
use crate::problem::{Problem, Span};
use crate::source::Source;
use crate::{Limits, json};

/// A job as its file gives it, with no defaults, and the place where each of its values was written.
#[derive(Clone, Debug)]
pub struct JobSpec {
    pub(crate) json: Json,
    /// Absent for a JSON file, in which places are looked up when they are needed.
    pub(crate) places: Option<Place>,
    pub(crate) found: Vec<Diagnostic>,
    /// The job file, and then its variables files.
    pub(crate) sources: Vec<Arc<Source>>,
    pub(crate) submission: Submission,
}

impl JobSpec {
    /// The job in Nomad's JSON form, without the `{"Job": ...}` around it.
    pub fn json(&self) -> &Json {
        &self.json
    }

    /// Like [`Self::json`], but consumes the spec and returns the JSON by value.
    pub fn into_json(self) -> Json {
        self.json
    }

    /// The file and its variables, for a server to keep beside the job.
    pub fn submission(&self) -> Submission {
        let mut submission = self.submission.clone();
        submission.source.clone_from(&self.sources[0].text);
        submission.variables =
            self.sources[1..].iter().flat_map(|file| [file.text.trim_end(), "\n"]).collect();
        submission
    }

    pub(crate) fn from_json(source: &Arc<Source>, limits: &Limits) -> Result<Self, Problem> {
        source.require_utf8(|_| false)?;
        let mut json = json::parse(&source.text, limits)?;
        if let Some((_, job)) = json
            .as_object_mut()
            .into_iter()
            .flatten()
            .find(|(key, _)| key.eq_ignore_ascii_case("Job"))
        {
            json = job.take();
        }
        let is_job_field = |key: &String| {
            ["ID", "Name", "TaskGroups"].iter().any(|name| name.eq_ignore_ascii_case(key))
        };
        if !json.as_object().is_some_and(|fields| fields.keys().any(is_job_field)) {
            let problem = Problem::new("this JSON is not a job").at(0..1);
            return Err(
                problem.help("a job has `ID` and `TaskGroups`, as `job run -output` prints them")
            );
        }
        let submission = Submission { format: "json".to_owned(), ..Submission::default() };
        Ok(Self {
            json,
            places: None,
            found: Vec::new(),
            sources: vec![source.clone()],
            submission,
        })
    }

    /// Where the field at `path` was written, or else the nearest block around it.
    pub(crate) fn span_at(&self, path: &[Step]) -> Span {
        match &self.places {
            Some(places) => places.find(path).span.clone(),
            None => json::span_in_job(&self.sources[0].text, path),
        }
    }
}
