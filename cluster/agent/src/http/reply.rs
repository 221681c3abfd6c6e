//! Answers and refusals.

use bytes::Bytes;
use drover_model::Index;
use drover_rpc::{CallError, ErrorKind, Meta};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use serde::Serialize;

use super::json::{self, Indenter, Text, USUAL_BYTES};

/// A long list is sent in pieces of about this size, so that it is never in memory as a whole.
const PIECE_BYTES: usize = 64 << 10;
const JSON: &str = "application/json";

pub(super) type Answered = Result<Reply, Refusal>;

pub(super) struct Reply(pub(super) Response<UnsyncBoxBody<Bytes, CallError>>);

pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

impl Refusal {
    pub(super) fn invalid(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub(super) fn not_found(what: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("{what} not found"))
    }

    pub(super) fn unsupported(what: &str) -> Self {
        Self(StatusCode::NOT_IMPLEMENTED, format!("{what} is not supported"))
    }
}

impl From<CallError> for Refusal {
    fn from(error: CallError) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Denied => StatusCode::FORBIDDEN,
            ErrorKind::Unsupported => StatusCode::NOT_IMPLEMENTED,
            ErrorKind::Busy | ErrorKind::Throttled => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl From<Refusal> for Reply {
    fn from(Refusal(status, message): Refusal) -> Self {
        let reply = Self::bytes("text/plain; charset=utf-8", message).status(status);
        // A rate is at least one a second, so by then the next request is due.
        if status == StatusCode::TOO_MANY_REQUESTS {
            reply.header("retry-after", "1")
        } else {
            reply
        }
    }
}

impl Reply {
    pub(super) fn empty() -> Self {
        Self(Response::default())
    }

    pub(super) fn bytes(kind: &'static str, bytes: impl Into<Bytes>) -> Self {
        Self(Response::new(Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()))
            .typed(CONTENT_TYPE, HeaderValue::from_static(kind))
    }

    pub(super) fn json(value: &impl Serialize) -> Self {
        match json::to_vec(value) {
            Ok(bytes) => Self::bytes(JSON, bytes),
            Err(error) => Refusal::from(CallError::internal(error)).into(),
        }
    }

    /// The record, or a 404 that can still carry an index to wait on.
    pub(super) fn found(what: &str, view: Option<impl Serialize>) -> Self {
        view.map_or_else(|| Refusal::not_found(what).into(), |view| Self::json(&view))
    }

    pub(super) fn stream(
        kind: &'static str,
        pieces: impl Stream<Item = Result<Bytes, CallError>> + Send + 'static,
    ) -> Self {
        Self(Response::new(StreamBody::new(pieces.map_ok(Frame::data).boxed()).boxed_unsync()))
            .typed(CONTENT_TYPE, HeaderValue::from_static(kind))
    }

    /// A JSON list of what `write` makes of each record.
    pub(super) fn list<T: Send + 'static>(
        records: Vec<T>,
        write: impl Fn(&T, &mut Text) -> serde_json::Result<()> + Send + 'static,
    ) -> Self {
        let mut records = records.into_iter();
        let mut is_first = true;
        let mut is_over = false;
        let mut next_piece = move || {
            let mut piece = Text::with_room(USUAL_BYTES + if is_first { 0 } else { PIECE_BYTES });
            while piece.len() < PIECE_BYTES && !is_over {
                let is_opening = std::mem::take(&mut is_first);
                if let Some(record) = records.next() {
                    piece.push(if is_opening { b"[" } else { b"," });
                    write(&record, &mut piece).map_err(CallError::internal)?;
                } else {
                    piece.push(if is_opening { b"[]" } else { b"]" });
                    is_over = true;
                }
            }
            Ok((Bytes::from(piece.into_bytes()), is_over))
        };
        match next_piece() {
            Ok((all, true)) => Self::bytes(JSON, all),
            first => {
                let pieces = std::iter::once(first)
                    .chain(std::iter::repeat_with(next_piece))
                    .map(|piece| piece.map(|(bytes, _)| bytes));
                let pieces = pieces.take_while(|piece: &Result<Bytes, CallError>| {
                    !piece.as_ref().is_ok_and(Bytes::is_empty)
                });
                // A reader that keeps up would otherwise have its thread to itself.
                let in_turns = stream::iter(pieces).then(|piece| async {
                    tokio::task::yield_now().await;
                    piece
                });
                Self::stream(JSON, in_turns)
            }
        }
    }

    pub(super) fn status(mut self, status: StatusCode) -> Self {
        *self.0.status_mut() = status;
        self
    }

    pub(super) fn header(
        mut self,
        name: impl TryInto<HeaderName>,
        value: impl AsRef<[u8]>,
    ) -> Self {
        if let (Ok(name), Ok(value)) = (name.try_into(), HeaderValue::from_bytes(value.as_ref())) {
            self.0.headers_mut().insert(name, value);
        }
        self
    }

    pub(super) fn index(self, index: Index) -> Self {
        self.typed(const { HeaderName::from_static("x-nomad-index") }, index.0.into())
    }

    /// Says how fresh a read is.
    pub(super) fn meta(self, meta: Meta) -> Self {
        let last_contact = meta.last_contact.as_nanos() / 1_000_000;
        let known_leader =
            HeaderValue::from_static(if meta.known_leader { "true" } else { "false" });
        self.index(meta.index)
            .typed(const { HeaderName::from_static("x-nomad-knownleader") }, known_leader)
            .typed(const { HeaderName::from_static("x-nomad-lastcontact") }, last_contact.into())
    }

    /// A header that most answers have, and that needs no parsing.
    fn typed(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers_mut().insert(name, value);
        self
    }

    /// This reply with its JSON indented.
    pub(super) fn pretty(self) -> Self {
        if self.0.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != JSON) {
            return self;
        }
        let (head, body) = self.0.into_parts();
        let mut indenter = Indenter::default();
        let pieces = body.into_data_stream().map_ok(move |piece| indenter.indent(&piece).into());
        let pieces = pieces.chain(stream::iter([Ok(Bytes::from_static(b"\n"))]));
        Self(Response::from_parts(head, Self::stream(JSON, pieces).0.into_body()))
    }
}
