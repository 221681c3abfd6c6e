//! One call on one stream, from the caller's side and from the callee's.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{self, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, timeout};

use super::frame::{self, Frames, Head, Kind, breach, lost};
use crate::threads::aside;
use crate::{Body, CallError, Context, Handler, Origin, Payload, Request, Response, Upload};

/// The most that a call, or a piece of an upload, may hold: a job at its limit with its source.
pub const MAX_CALL_BYTES: u32 = 32 << 20;
/// The most that a call's name and options may hold.
const MAX_HEAD_BYTES: u32 = 64 << 10;
/// A callee says this soon that it is at work. Yamux opens no more streams while 256 are silent.
const FIRST_SIGN: Duration = Duration::from_millis(20);
const SIGN_EVERY: Duration = Duration::from_secs(5);
/// A callee that gives no sign for this long is taken for gone.
const PATIENCE: Duration = Duration::from_secs(16);

/// Sends `request` and reads its answer. `guard` lives as long as the call does.
pub(crate) async fn call(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
    request: Request,
    limit: u32,
    guard: impl Send + 'static,
) -> Result<Response, Failure> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let Context { options, upload, .. } = request.context;
    let head = Head { name: request.name.into_owned(), options, has_upload: upload.is_some() };
    // The callee would close the whole connection, with everybody else's calls on it.
    let opening = Frames::default()
        .value(Kind::Head, &head)?
        .at_most(MAX_HEAD_BYTES, "a request's path and tokens")?
        .payload(&request.payload)?
        .at_most(MAX_CALL_BYTES, "a call to another agent")?;
    timeout(PATIENCE, opening.write(&mut writer)).await.map_err(|_| Failure::Silent)??;

    let mut sending = Box::pin(async move {
        if let Some(upload) = upload {
            send_upload(upload, &mut writer).await?;
        }
        std::future::pending().await
    })
    .fuse();
    let (kind, meta) = tokio::select! {
        // A callee that has refused an upload says why, which is worth more than the failed write.
        biased;
        first = next(&mut reader, limit) => first?,
        Err::<(), CallError>(error) = &mut sending => return Err(error.into()),
    };
    let meta = Payload::from_bytes(meta).into_value()?;
    let body = match kind {
        Kind::One => Body::One(Payload::from_bytes(next(&mut reader, limit).await?.1)),
        _ => {
            let replies = stream::try_unfold(
                (reader, sending, guard),
                move |(mut reader, mut sending, guard)| async move {
                    // An upload may go on beside the replies, which say best why it has failed.
                    let frame = tokio::select! {
                        biased;
                        frame = next(&mut reader, limit) => frame?,
                        never = (&mut sending).then(|_| std::future::pending()) => never,
                    };
                    Ok(match frame {
                        (Kind::Data, bytes) => {
                            Some((Payload::from_bytes(bytes), (reader, sending, guard)))
                        }
                        _ => None,
                    })
                },
            );
            Body::Many(replies.boxed())
        }
    };
    Ok(Response { meta, body, is_long: false })
}

pub(crate) enum Failure {
    /// The callee gave no sign in time, so the whole connection is in doubt.
    Silent,
    Call(CallError),
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Silent => {
                Self::unreachable(format!("the other agent was silent for {PATIENCE:?}"))
            }
            Failure::Call(error) => error,
        }
    }
}

async fn next(
    reader: &mut (impl AsyncRead + Unpin),
    limit: u32,
) -> Result<(Kind, Vec<u8>), Failure> {
    loop {
        // Only the wait for a frame's start is timed, since a large one takes as long as it takes.
        let tag = timeout(PATIENCE, reader.read_u8()).await.map_err(|_| Failure::Silent)?;
        let tag = [tag.map_err(|error| lost(&error))?];
        match frame::read(&mut tag.chain(&mut *reader), limit)
            .await
            .map_err(|error| lost(&error))?
        {
            (Kind::Waiting, _) => {}
            (Kind::Error, bytes) => {
                return Err(Failure::Call(Payload::from_bytes(bytes).into_value()?));
            }
            frame => return Ok(frame),
        }
    }
}

async fn send_upload(
    mut upload: Upload,
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<(), CallError> {
    while let Some(piece) = upload.next().await {
        let frame = Frames::default().bytes(Kind::Data, &piece?)?;
        frame.at_most(MAX_CALL_BYTES, "a piece of an upload")?.write(writer).await?;
    }
    Frames::default().bytes(Kind::End, &[])?.write(writer).await
}

/// A call that has been read. An error from either step means that the peer does not keep the protocol.
pub(crate) struct Incoming<S> {
    stream: S,
    head: Head,
    payload: Payload,
}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Incoming<S> {
    /// `None` if the caller has gone.
    pub(crate) async fn read(mut stream: S) -> io::Result<Option<Self>> {
        let read = timeout(PATIENCE, read_call(&mut stream)).await;
        match read.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok((head, payload)) => Ok(Some(Self { stream, head, payload })),
            Err(error) => only_breach(error).map(|()| None),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.head.name
    }

    pub(crate) fn is_large(&self) -> bool {
        self.payload.is_large()
    }

    pub(crate) async fn answer(self, handler: &dyn Handler, origin: Origin) -> io::Result<()> {
        let Self { stream, head, payload } = self;
        let (mut reader, mut writer) = tokio::io::split(stream);
        let (pieces, received) = mpsc::channel(4);
        let context = Context {
            options: head.options,
            origin,
            upload: head.has_upload.then(|| upload_from(received)),
        };
        let response = handler.handle(Request { name: head.name.into(), payload, context });
        tokio::select! {
            biased;
            _ = respond(response, &mut writer) => Ok(()),
            ended = listen(&mut reader, pieces) => ended.or_else(only_breach),
        }
    }
}

fn only_breach(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::InvalidData { Err(error) } else { Ok(()) }
}

async fn read_call(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<(Head, Payload)> {
    let (first, head) = frame::read(reader, MAX_HEAD_BYTES).await?;
    let head = Payload::from_bytes(head).into_value().ok().filter(|_| first == Kind::Head);
    let head = head.ok_or_else(|| breach("a stream does not begin with a call".to_owned()))?;
    Ok((head, Payload::from_bytes(frame::read(reader, MAX_CALL_BYTES).await?.1)))
}

/// `None` marks the proper end, so that an upload that was cut off does not look complete.
fn upload_from(received: mpsc::Receiver<Option<Vec<u8>>>) -> Upload {
    let pieces = stream::try_unfold(received, |mut received| async {
        let piece = received
            .recv()
            .await
            .ok_or_else(|| CallError::unreachable("the upload was cut off"))?;
        Ok(piece.map(|piece| (piece, received)))
    });
    pieces.boxed()
}

/// Passes an upload on, and returns when the caller has gone.
async fn listen(
    reader: &mut (impl AsyncRead + Unpin),
    pieces: mpsc::Sender<Option<Vec<u8>>>,
) -> io::Result<()> {
    loop {
        let (kind, bytes) = frame::read(reader, MAX_CALL_BYTES).await?;
        let _unwanted = pieces.send((kind == Kind::Data).then_some(bytes)).await;
    }
}

async fn respond(
    response: impl Future<Output = Result<Response, CallError>>,
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<(), CallError> {
    let sent = async {
        let response = with_signs(response, FIRST_SIGN, writer).await??;
        let is_large = response.is_large();
        let Response { meta, body, .. } = response;
        match body {
            Body::One(reply) => {
                let encode = move || Frames::default().value(Kind::One, &meta)?.payload(&reply);
                let frames = match is_large {
                    true => with_signs(aside(pin!(async { encode() })), FIRST_SIGN, writer).await?,
                    false => encode(),
                };
                frames?.write(writer).await
            }
            Body::Many(mut replies) => {
                Frames::default().value(Kind::Many, &meta)?.write(writer).await?;
                while let Some(reply) = with_signs(replies.next(), SIGN_EVERY, writer).await? {
                    Frames::default().payload(&reply?)?.write(writer).await?;
                }
                Frames::default().bytes(Kind::End, &[])?.write(writer).await
            }
        }
    };
    match sent.await {
        Ok(()) => Ok(()),
        Err(error) => Frames::default().value(Kind::Error, &error)?.write(writer).await,
    }
}

async fn with_signs<T>(
    work: impl Future<Output = T>,
    first: Duration,
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<T, CallError> {
    let mut work = pin!(work);
    let mut signs = interval_at(Instant::now() + first, SIGN_EVERY);
    loop {
        tokio::select! {
            biased;
            done = &mut work => return Ok(done),
            _ = signs.tick() => Frames::default().bytes(Kind::Waiting, &[])?.write(writer).await?,
        }
    }
}
