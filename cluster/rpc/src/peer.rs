//! The two ends of a call.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};

use crate::message::SharedHandler;
use crate::{Body, Call, CallError, Credential, Meta, Options, Origin, Request, Response};

/// What a [`Peer`] can call: a [`ServerList`](crate::ServerList) or a [`Router`](crate::Router).
///
/// Only Drover's own crates implement it.
#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Answers `request`. The future is dropped if the caller gives up.
    async fn handle(&self, request: Request) -> Result<Response, CallError>;

    /// Whether it will never answer again, as a connection that has ended.
    fn is_closed(&self) -> bool {
        false
    }
}

/// A reply with its index and freshness.
#[derive(Clone, Debug)]
pub struct Answer<T> {
    /// The reply.
    pub reply: T,
    /// Its index and freshness.
    pub meta: Meta,
}

/// The replies to a call that streams. Dropping it ends the call.
pub type Items<T> = BoxStream<'static, Result<T, CallError>>;

/// Makes calls to a [`Handler`], wherever that is. It is cheap to clone.
#[derive(Clone)]
pub struct Peer {
    handler: SharedHandler,
    callback: Option<SharedHandler>,
    credential: Option<Arc<Credential>>,
}

impl Peer {
    /// Calls `handler`.
    pub fn new(handler: impl Handler) -> Self {
        Self::shared(Arc::new(handler))
    }

    /// Calls a `handler` that others hold too.
    pub fn shared(handler: Arc<dyn Handler>) -> Self {
        Self { handler, callback: None, credential: None }
    }

    /// Lets the other side call `handler`, over the connection that this side has made.
    #[must_use]
    pub fn with_callback(self, handler: &Peer) -> Self {
        Self { callback: Some(Arc::clone(&handler.handler)), ..self }
    }

    /// Makes every call as `credential`.
    #[must_use]
    pub fn with_credential(self, credential: Credential) -> Self {
        Self { credential: Some(Arc::new(credential)), ..self }
    }

    /// Whether it will never answer again.
    pub fn is_closed(&self) -> bool {
        self.handler.is_closed()
    }

    /// Makes `call` with the default options.
    pub async fn call<C: Call>(&self, call: C) -> Result<C::Reply, CallError> {
        Ok(self.ask(call, Options::default()).await?.reply)
    }

    /// Makes `call` with `options`.
    pub async fn ask<C: Call>(
        &self,
        call: C,
        options: Options,
    ) -> Result<Answer<C::Reply>, CallError> {
        self.send(Request::new(call, options)).await?.into_answer::<C>()
    }

    /// Makes a `call` whose replies are a stream.
    pub async fn stream<C: Call>(
        &self,
        call: C,
        options: Options,
    ) -> Result<Items<C::Reply>, CallError> {
        let payloads = match self.send(Request::new(call, options)).await?.body {
            Body::One(payload) => stream::iter([Ok(payload)]).boxed(),
            Body::Many(payloads) => payloads,
        };
        Ok(payloads.map(|payload| payload?.into_value()).boxed())
    }

    /// Sends a request of any type, as coming from here.
    pub async fn send(&self, mut request: Request) -> Result<Response, CallError> {
        let callback = self.callback.clone().map(Self::shared);
        request.context.origin = Origin { callback, ..Origin::default() };
        if let Some(credential) = &self.credential {
            request.context.options.credential = Credential::clone(credential);
        }
        self.handler.handle(request).await
    }

    pub(crate) fn handler(&self) -> &SharedHandler {
        &self.handler
    }
}

impl Response {
    /// The single reply to a call of type `C`.
    pub fn into_answer<C: Call>(self) -> Result<Answer<C::Reply>, CallError> {
        match self.body {
            Body::One(payload) => Ok(Answer { reply: payload.into_value()?, meta: self.meta }),
            Body::Many(_) => {
                Err(CallError::internal(format!("{} was answered with a stream", C::NAME)))
            }
        }
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer").finish_non_exhaustive()
    }
}
