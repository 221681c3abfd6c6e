//! Who makes a call, and what they may do.

use std::fmt;
use std::net::IpAddr;

use drover_model::acl::{Policy, Rights, TaskName};
use drover_model::{AccessorId, AllocId, NodeId, Timestamp};
use drover_rpc::{CallError, Credential};
use drover_state::State;

use crate::ServerConfig;
use crate::keyring::identity;

/// What a credential has proved. Whether that still holds is for [`Who::rights`] to say.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Who {
    Anonymous,
    Token(AccessorId),
    Task { alloc: AllocId, task: String, expires: Option<Timestamp> },
    Node(NodeId),
}

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) who: Who,
    pub(crate) rights: Rights,
}

impl Who {
    pub(super) fn of(state: &State, credential: &Credential) -> Result<Self, CallError> {
        match credential {
            Credential::Token(secret) if secret.expose().contains('.') => {
                let claims = identity::verify(state, secret)?;
                let expires = claims
                    .exp
                    .map(|seconds| Timestamp::from_nanos(seconds.saturating_mul(1_000_000_000)));
                Ok(Self::Task {
                    alloc: claims.nomad_allocation_id,
                    task: claims.nomad_task,
                    expires,
                })
            }
            Credential::Token(secret) => state
                .token_with(secret)
                .map(|token| Self::Token(token.accessor))
                .ok_or_else(unknown_token),
            Credential::Node(id, secret) if state.is_node_secret(*id, secret) => {
                Ok(Self::Node(*id))
            }
            Credential::Node(..) => Err(CallError::denied("that is not the node's secret")),
            _ => Ok(Self::Anonymous),
        }
    }

    /// The caller's ACL rights, or why its credential is no longer valid.
    fn rights(&self, state: &State, now: Timestamp) -> Result<Rights, CallError> {
        match self {
            Self::Anonymous => {
                Ok(Rights::of(state.policy(Policy::ANONYMOUS).into_iter().cloned().collect()))
            }
            Self::Token(accessor) => match state.token(*accessor).ok_or_else(unknown_token)? {
                token if token.has_expired(now) => Err(CallError::denied("ACL token expired")),
                token => Ok(state.rights_of_token(token)),
            },
            Self::Task { expires: Some(end), .. } if *end <= now => {
                Err(CallError::denied("the identity has expired"))
            }
            // Still valid while it is stopping: its tasks may need their variables then.
            Self::Task { alloc, task, .. } => {
                match state.alloc(*alloc).filter(|alloc| !alloc.status.is_terminal()) {
                    Some(alloc) => Ok(state.rights_of_task(TaskName::of(alloc, task))),
                    None => Err(CallError::denied("the identity's allocation has ended")),
                }
            }
            Self::Node(_) => Ok(Rights::default()),
        }
    }

    /// When the credential expires; `None` if only a write can end it.
    pub(super) fn expires(&self, state: &State) -> Option<Timestamp> {
        match self {
            Self::Token(accessor) => state.token(*accessor)?.expires,
            Self::Task { expires, .. } => *expires,
            Self::Anonymous | Self::Node(_) => None,
        }
    }

    pub(super) fn label(&self) -> Option<Label> {
        match self {
            Self::Anonymous => None,
            Self::Token(accessor) => Some(Label::Token(*accessor)),
            Self::Task { alloc, .. } => Some(Label::Alloc(*alloc)),
            Self::Node(id) => Some(Label::Node(*id)),
        }
    }
}

/// A caller as metrics, the rate limit and the audit log name it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Label {
    Token(AccessorId),
    Alloc(AllocId),
    Node(NodeId),
    Address(IpAddr),
    /// All callers beyond the limit on those counted separately.
    Other,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token(accessor) => write!(f, "token:{accessor}"),
            Self::Alloc(id) => write!(f, "alloc:{id}"),
            Self::Node(id) => write!(f, "client:{id}"),
            Self::Address(address) => write!(f, "ip:{address}"),
            Self::Other => f.write_str("other"),
        }
    }
}

fn unknown_token() -> CallError {
    CallError::denied("ACL token not found")
}

impl Caller {
    /// Without access control, an invalid credential counts as anonymous.
    pub(crate) fn new(
        config: &ServerConfig,
        state: &State,
        who: Result<Who, CallError>,
    ) -> Result<Self, CallError> {
        let caller =
            who.and_then(|who| Ok(Self { rights: who.rights(state, Timestamp::now())?, who }));
        match config.acl {
            Some(_) => caller,
            None => Ok(Self {
                who: caller.map_or(Who::Anonymous, |caller| caller.who),
                rights: Rights::management(),
            }),
        }
    }

    pub(super) fn nobody(who: Who) -> Self {
        Self { who, rights: Rights::default() }
    }
}
