//! Calls and replies of any type, as handlers pass them on.

use std::any::Any;
use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;

use drover_model::{Index, NodeId, Period, RequestId, Secret};
use futures_util::stream::{BoxStream, Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Call, CallError, Peer};

/// Bytes that follow a call, piece by piece.
pub type Upload = BoxStream<'static, Result<Vec<u8>, CallError>>;

/// Who a caller says it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Credential {
    /// Nobody in particular.
    #[default]
    Anonymous,
    /// The bearer of a token.
    Token(Secret),
    /// A node, with the secret that it registered.
    Node(NodeId, Secret),
}

/// The options that any call accepts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Options {
    /// The region that is to answer; by default that of the first server.
    pub region: Option<String>,
    /// Who calls.
    pub credential: Credential,
    /// Whether a server that does not lead may answer a read.
    pub stale: bool,
    /// For a blocking query: wait until the answer's index is above this.
    pub after: Index,
    /// The timeout of a blocking query; 5 minutes by default and 10 at most.
    pub wait: Option<Period>,
    /// A write is applied once, however often it is sent with this id.
    pub request: Option<RequestId>,
    /// How many servers have passed it on.
    pub hops: u8,
    /// Set between servers: relay the call only if its node is connected to the receiver.
    pub direct: bool,
    /// The node named in the caller's certificate. The first server sets it for the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certified: Option<NodeId>,
    /// The user's request that it is made for.
    pub via: Option<Arc<Via>>,
    /// The Vault token of whoever submits a job. It is never stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vault_token: Option<Secret>,
}

/// A user's request to an agent, for the audit log and the limits. It holds no secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Via {
    /// Where it came from, unless from a task's socket.
    pub address: Option<std::net::IpAddr>,
    /// Its method and path.
    pub request: String,
    /// Whether the agent accepted it only because it assumes that the servers enforce ACLs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub relies_on_acl: bool,
}

impl Options {
    /// A read that waits for a change after `index`.
    pub fn after(index: Index) -> Self {
        Self { after: index, ..Self::default() }
    }
}

/// An answer's index and freshness.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    /// The Raft index of the last write that affects the answer.
    pub index: Index,
    /// Whether its server knew of a leader.
    pub known_leader: bool,
    /// How long ago its server heard from the leader.
    pub last_contact: Period,
}

/// Where a request came from. The receiving side sets this, so a caller cannot forge it.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The other end of the connection; `None` within a process.
    pub address: Option<SocketAddr>,
    /// The way to call the caller.
    pub callback: Option<Peer>,
    /// What its certificate shows it to be.
    pub role: Role,
    /// The node that its certificate is for, if the cluster has issued that to a client.
    pub node: Option<NodeId>,
}

/// What the other end of a connection is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Unknown: the caller is in this process, or certificate names are not verified.
    #[default]
    Unverified,
    /// A client of this region.
    Client,
    /// A server.
    Server {
        /// Its region.
        region: String,
    },
}

trait Value: Any + Send + Sync {
    fn encode_into(&self, bytes: &mut Vec<u8>) -> Result<(), CallError>;
}

impl<T: Serialize + Send + Sync + 'static> Value for T {
    fn encode_into(&self, bytes: &mut Vec<u8>) -> Result<(), CallError> {
        crate::codec::encode(self, bytes)
    }
}

/// A value, or its bytes if it came from another process. It is encoded only to leave this one.
pub struct Payload(Form);

impl std::fmt::Debug for Payload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Payload").finish_non_exhaustive()
    }
}

enum Form {
    Value(Box<dyn Value>),
    Bytes(Vec<u8>),
}

impl Payload {
    /// Wraps `value`.
    pub fn new<T: Serialize + Send + Sync + 'static>(value: T) -> Self {
        Self(Form::Value(Box::new(value)))
    }

    pub(crate) fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(Form::Bytes(bytes))
    }

    /// The value, which must be a `T`.
    pub fn into_value<T: DeserializeOwned + 'static>(self) -> Result<T, CallError> {
        let wrong = |cause: &dyn std::fmt::Display| {
            CallError::invalid(format!("cannot read a {}: {cause}", std::any::type_name::<T>()))
        };
        match self.0 {
            Form::Value(value) => (value as Box<dyn Any>)
                .downcast()
                .map(|value| *value)
                .map_err(|_| wrong(&"it is of another type")),
            Form::Bytes(bytes) => crate::codec::decode(&bytes).map_err(|error| wrong(&error)),
        }
    }

    /// Whether it is still encoded, and large enough that decoding it is slow.
    pub fn is_large(&self) -> bool {
        matches!(&self.0, Form::Bytes(bytes) if bytes.len() > crate::threads::LARGE_BYTES)
    }

    pub(crate) fn encode_into(&self, bytes: &mut Vec<u8>) -> Result<(), CallError> {
        match &self.0 {
            Form::Value(value) => (**value).encode_into(bytes),
            Form::Bytes(encoded) => {
                bytes.extend_from_slice(encoded);
                Ok(())
            }
        }
    }
}

/// A call of any type.
#[derive(Debug)]
pub struct Request {
    /// Its [`Call::NAME`].
    pub name: Cow<'static, str>,
    /// The call.
    pub payload: Payload,
    /// What came with it.
    pub context: Context,
}

/// What comes with a call.
#[derive(Default)]
pub struct Context {
    /// What the caller has asked for.
    pub options: Options,
    /// Where it came from.
    pub origin: Origin,
    /// Any bytes that follow it.
    pub upload: Option<Upload>,
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context")
            .field("options", &self.options)
            .field("origin", &self.origin)
            .finish_non_exhaustive()
    }
}

impl Request {
    /// Wraps `call`.
    pub fn new<C: Call>(call: C, options: Options) -> Self {
        Self {
            name: C::NAME.into(),
            payload: Payload::new(call),
            context: Context { options, ..Context::default() },
        }
    }

    /// Attaches `upload`, which is sent after the call.
    #[must_use]
    pub fn with_upload(mut self, upload: Option<Upload>) -> Self {
        self.context.upload = upload;
        self
    }
}

/// An answer of any type.
#[derive(Debug)]
pub struct Response {
    /// The answer's index and freshness.
    pub meta: Meta,
    /// The reply.
    pub body: Body,
    /// Whether it was slow to compute, and so may be slow to encode. This flag is not sent.
    pub is_long: bool,
}

/// One reply, or a stream of them.
pub enum Body {
    /// A single reply.
    One(Payload),
    /// A stream, which ends at its first error.
    Many(BoxStream<'static, Result<Payload, CallError>>),
}

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::One(_) => "One(..)",
            Self::Many(_) => "Many(..)",
        })
    }
}

impl Response {
    /// Answers with `reply`.
    pub fn one<T: Serialize + Send + Sync + 'static>(reply: T) -> Self {
        Self { meta: Meta::default(), body: Body::One(Payload::new(reply)), is_long: false }
    }

    /// Whether decoding or encoding it may be slow.
    pub fn is_large(&self) -> bool {
        self.is_long || matches!(&self.body, Body::One(reply) if reply.is_large())
    }

    /// Answers with each of `replies`.
    pub fn many<T: Serialize + Send + Sync + 'static>(
        replies: impl Stream<Item = Result<T, CallError>> + Send + 'static,
    ) -> Self {
        Self {
            meta: Meta::default(),
            body: Body::Many(replies.map(|reply| reply.map(Payload::new)).boxed()),
            is_long: false,
        }
    }
}

pub(crate) type SharedHandler = Arc<dyn crate::Handler>;
