//! The table of pages, and what each answers.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::StatusCode;

use crate::{Host, Refusal};

pub(crate) type Answered = Result<Reply, Refusal>;

/// A page, an asset or a redirection.
#[derive(Debug)]
pub struct Reply {
    /// Its status.
    pub status: StatusCode,
    /// Its headers.
    pub headers: Vec<(&'static str, String)>,
    /// Its body.
    pub body: String,
}

impl Reply {
    pub(crate) fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

/// The kind of request that a page answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// It reads a page.
    Get,
    /// It sends a form.
    Put,
}

/// One page or asset.
pub struct Page {
    /// The kind of request that it answers.
    pub verb: Verb,
    /// Its path, in which `:name` stands for one part and `*name` for one or more.
    pub pattern: &'static str,
    /// Whether anybody may see it. Every other page makes a call that authorises its caller.
    pub is_public: bool,
    handler: Box<dyn Fn(Arc<dyn Host>) -> BoxFuture<'static, Answered> + Send + Sync>,
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page")
            .field("verb", &self.verb)
            .field("pattern", &self.pattern)
            .field("is_public", &self.is_public)
            .finish_non_exhaustive()
    }
}

impl Page {
    /// Answers a request for it.
    pub fn answer(&self, host: Arc<dyn Host>) -> BoxFuture<'static, Result<Reply, Refusal>> {
        (self.handler)(host)
    }

    pub(crate) fn public(&mut self) {
        self.is_public = true;
    }
}

#[derive(Default)]
pub(crate) struct Router(pub(crate) Vec<Page>);

impl Router {
    pub(crate) fn on<F: Future<Output = Answered> + Send + 'static>(
        &mut self,
        verb: Verb,
        pattern: &'static str,
        handler: impl Fn(Arc<dyn Host>) -> F + Send + Sync + 'static,
    ) -> &mut Page {
        let handler = Box::new(move |host| handler(host).boxed());
        self.0.push_mut(Page { verb, pattern, is_public: false, handler })
    }
}
