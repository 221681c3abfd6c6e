//! The pieces of one call: a kind in one byte, a length in four, and that many bytes.

use std::io;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{CallError, Options, Payload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A [`Head`], which opens a call.
    Head = 1,
    /// The call, a reply, or a piece of an upload.
    Data,
    /// The `Meta` of a single reply, which follows.
    One,
    /// The `Meta` of a stream of replies, which follow.
    Many,
    /// The end of an upload or of a stream.
    End,
    /// A `CallError` in place of what was to come.
    Error,
    /// Nothing yet, but the sender lives.
    Waiting,
}

const KINDS: [Kind; 7] =
    [Kind::Head, Kind::Data, Kind::One, Kind::Many, Kind::End, Kind::Error, Kind::Waiting];

#[derive(Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) name: String,
    pub(crate) options: Options,
    pub(crate) has_upload: bool,
}

/// Frames that leave in one write.
#[derive(Default)]
pub(crate) struct Frames(Vec<u8>);

impl Frames {
    pub(crate) fn bytes(self, kind: Kind, bytes: &[u8]) -> Result<Self, CallError> {
        self.push(kind, |frame| {
            frame.extend_from_slice(bytes);
            Ok(())
        })
    }

    pub(crate) fn value(
        self,
        kind: Kind,
        value: &(impl Serialize + 'static),
    ) -> Result<Self, CallError> {
        self.push(kind, |frame| crate::codec::encode(value, frame))
    }

    pub(crate) fn payload(self, payload: &Payload) -> Result<Self, CallError> {
        self.push(Kind::Data, |frame| payload.encode_into(frame))
    }

    /// Refuses what has been gathered so far if it is more than `limit` bytes.
    pub(crate) fn at_most(self, limit: u32, what: &str) -> Result<Self, CallError> {
        match self.0.len() {
            length if length > limit as usize => Err(CallError::invalid(format!(
                "the limit for {what} is {limit} bytes, and this takes {length}"
            ))),
            _ => Ok(self),
        }
    }

    fn push(
        mut self,
        kind: Kind,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<(), CallError>,
    ) -> Result<Self, CallError> {
        self.0.extend([kind as u8, 0, 0, 0, 0]);
        let start = self.0.len();
        fill(&mut self.0)?;
        let length = u32::try_from(self.0.len() - start);
        let length = length
            .map_err(|_| CallError::invalid("the answer is over 4 GiB; ask for it in pages"))?;
        self.0[start - 4..start].copy_from_slice(&length.to_be_bytes());
        Ok(self)
    }

    pub(crate) async fn write(
        self,
        writer: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), CallError> {
        writer.write_all(&self.0).await.map_err(|error| lost(&error))
    }
}

/// The next frame. [`io::ErrorKind::InvalidData`] means that the peer does not keep the protocol.
pub(crate) async fn read(
    reader: &mut (impl AsyncRead + Unpin),
    limit: u32,
) -> io::Result<(Kind, Vec<u8>)> {
    let mut header = [0; 5];
    reader.read_exact(&mut header).await?;
    let [tag, length @ ..] = header;
    let kind = KINDS.into_iter().find(|&kind| kind as u8 == tag);
    let kind = kind.ok_or_else(|| breach(format!("a frame is of the unknown kind {tag}")))?;
    let length = u32::from_be_bytes(length);
    if length > limit {
        return Err(breach(format!("a frame has {length} bytes, and the limit is {limit}")));
    }
    // Memory follows the bytes that arrive, not the length that was claimed. `read_to_end` would
    // have all the spare room zeroed again for each piece, which takes seconds for a large frame.
    let mut bytes = Vec::new();
    while bytes.len() < length as usize {
        let start = bytes.len();
        bytes.resize((length as usize).min(start + (64 << 10)), 0);
        reader.read_exact(&mut bytes[start..]).await?;
    }
    Ok((kind, bytes))
}

pub(crate) fn breach(what: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

pub(crate) fn lost(cause: &io::Error) -> CallError {
    match cause.kind() {
        io::ErrorKind::InvalidData => {
            CallError::unreachable(format!("the other agent broke the protocol: {cause}"))
        }
        _ => CallError::unreachable("the connection to the other agent was lost"),
    }
}
