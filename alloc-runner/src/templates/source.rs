//! Where templates get their data.

use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use serde_json::Value;

use crate::{Place, TaskContext};

/// Why a source has no answer for now. The task shows it, and the source is asked again.
pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

/// What a template asks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Query {
    /// One of `key`, `tree`, `service`, `connect`, `services`, `node`, `nodes`, `datacenters`, `caLeaf`,
    /// `caRoots`, `peerings`, `partitions`, `exportedServices`, `importedServices`, `secret`, `secrets`,
    /// `nomadService`, `nomadServices`, `nomadVar`, `nomadVarList` and `file`. The other functions are made of these.
    pub function: &'static str,
    /// The arguments. For `secret`, any argument after the path, even empty, makes it a write.
    pub args: Vec<String>,
}

impl Query {
    /// The first argument, which may be empty.
    pub fn subject(&self) -> &str {
        self.args.first().map_or("", String::as_str)
    }
}

/// Only the first argument is shown, as the others may be secrets.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.function, self.subject())
    }
}

/// A source's answer.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// What the function gives, or `None` if it does not exist. `nomadVar` gives its `Items` beside its metadata.
    /// Of an object, a template sees the fields that consul-template's type has; one that is left out is empty.
    pub value: Option<Value>,
    /// The source's version of this answer, such as a Consul or Raft index.
    pub index: u64,
}

impl Reading {
    /// An answer.
    pub fn new(value: Option<Value>, index: u64) -> Self {
        Self { value, index }
    }
}

/// Answers some of the queries of templates.
#[async_trait]
pub trait TemplateSource: Send + Sync {
    /// A key for sharing reads: tasks that get the same key for `query` share one watch. Returns
    /// `None` if this source does not answer `query`.
    fn audience(&self, task: &TaskContext, query: &Query) -> Option<String>;

    /// Reads `query`: at once if `last` is `None`, and otherwise when the answer may have changed.
    async fn read(
        &self,
        task: &TaskContext,
        query: &Query,
        last: Option<&Reading>,
    ) -> Result<Reading, SourceError>;
}

/// The files that templates may read.
#[derive(Clone, Copy)]
pub(super) struct Files {
    pub(super) most_bytes: u64,
    /// Whether they are only those of the task's allocation.
    pub(super) is_sandboxed: bool,
}

impl Files {
    /// Without the sandbox, an absolute path is the node's file, if there is one.
    pub(super) async fn get(self, task: &TaskContext, path: &str) -> io::Result<Option<Vec<u8>>> {
        let is_outside = !self.is_sandboxed && path.starts_with('/');
        match if is_outside { tokio::fs::canonicalize(path).await.ok() } else { None } {
            Some(real) => {
                Place::at(Path::new("/")).join(real.strip_prefix("/").unwrap_or(&real))?
            }
            None => task.place(path)?,
        }
        .read(self.most_bytes)
        .await
    }
}

#[async_trait]
impl TemplateSource for Files {
    fn audience(&self, task: &TaskContext, query: &Query) -> Option<String> {
        (query.function == "file").then(|| task.dirs().local.display().to_string())
    }

    async fn read(
        &self,
        task: &TaskContext,
        query: &Query,
        last: Option<&Reading>,
    ) -> Result<Reading, SourceError> {
        tokio::time::sleep(Duration::from_secs(if last.is_some() { 2 } else { 0 })).await;
        let bytes = self.get(task, query.subject()).await?;
        Ok(Reading::new(bytes.map(|bytes| super::text_from(&bytes).into()), 0))
    }
}
