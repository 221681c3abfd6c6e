//! A handler made of one function for each type of call.

use std::collections::HashMap;

use async_trait::async_trait;
use futures_util::future::{self, BoxFuture};
use futures_util::{FutureExt, Stream, TryFutureExt};

use crate::{Call, CallError, Context, ErrorKind, Handler, Request, Response};

type Endpoint =
    Box<dyn Fn(Request) -> BoxFuture<'static, Result<Response, CallError>> + Send + Sync>;

/// Gives each call to the function for its type, as a node does, or a test's stand-in for servers.
///
/// It checks no permission.
#[derive(Default)]
#[must_use]
pub struct Router(HashMap<&'static str, Endpoint>);

impl std::fmt::Debug for Router {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Router").field("calls", &self.0.keys()).finish_non_exhaustive()
    }
}

impl Router {
    /// A router with no handlers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Answers calls of type `C` with what `answer` gives.
    pub fn on<C: Call, F>(self, answer: impl Fn(C, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<C::Reply, CallError>> + Send + 'static,
    {
        self.on_raw(move |call, context| answer(call, context).map_ok(Response::one))
    }

    /// Answers calls of type `C` with the stream that `answer` gives.
    pub fn on_stream<C: Call, F, S>(
        self,
        answer: impl Fn(C, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<S, CallError>> + Send + 'static,
        S: Stream<Item = Result<C::Reply, CallError>> + Send + 'static,
    {
        self.on_raw(move |call, context| answer(call, context).map_ok(Response::many))
    }

    /// Answers calls of type `C` with a whole response, whose replies must be `C::Reply`s.
    pub fn on_raw<C: Call, F>(
        mut self,
        answer: impl Fn(C, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Response, CallError>> + Send + 'static,
    {
        let endpoint = move |request: Request| match request.payload.into_value() {
            Ok(call) => answer(call, request.context).boxed(),
            Err(error) => future::err(error).boxed(),
        };
        self.0.insert(C::NAME, Box::new(endpoint));
        self
    }
}

#[async_trait]
impl Handler for Router {
    async fn handle(&self, request: Request) -> Result<Response, CallError> {
        match self.0.get(&*request.name) {
            Some(endpoint) => endpoint(request).await,
            None => Err(CallError::new(
                ErrorKind::Unsupported,
                format!(
                    "this agent does not know the call {:?}; it may need an upgrade",
                    request.name
                ),
            )),
        }
    }
}
