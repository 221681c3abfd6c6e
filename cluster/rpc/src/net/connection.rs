//! One connection, with calls going both ways.

use std::io;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufStream};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use yamux::Mode;

use super::exchange::{self, Failure, Incoming, MAX_CALL_BYTES};
use super::frame::breach;
use super::lock;
use crate::message::SharedHandler;
use crate::tasks::{Owned, Watched, outcome};
use crate::{
    CallError, ErrorKind, Handler, Origin, Peer, Request, Response, Role, Router, threads,
};

const MAGIC: &[u8; 6] = b"DROVER";
const PROTOCOL_VERSION: u8 = 1;
/// What either end says if the other begins with the wrong bytes.
pub(super) const ONE_SIDED: &str = "it does not speak Drover's protocol, or only one side uses TLS: give every agent the same `acl` and `tls` settings, and under access control the join secret";
/// How many calls each side may have under way.
const MAX_CALLS: usize = 16_384;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

enum Order {
    Open(oneshot::Sender<yamux::Stream>),
    Close,
}

/// The calling side of a connection. One that was dialled ends when this is dropped.
pub(crate) struct Connection {
    orders: mpsc::UnboundedSender<Order>,
    calls: Arc<Semaphore>,
    callee: Arc<Mutex<SharedHandler>>,
    reply_limit: u32,
    is_dialled: bool,
    raft_call: Arc<Notify>,
}

impl Connection {
    /// Greets the other side, and returns the connection and the future that keeps it going.
    pub(crate) async fn open(
        mut socket: Box<dyn Socket>,
        mut origin: Origin,
        callee: Option<SharedHandler>,
        owner: Watched,
    ) -> io::Result<(Arc<Self>, impl Future<Output = io::Result<()>> + use<>)> {
        greet(&mut socket).await?;
        let is_dialled = callee.is_none();
        let (orders, queue) = mpsc::unbounded_channel();
        let callee = Arc::new(Mutex::new(callee.unwrap_or_else(|| Arc::new(Router::new()))));
        // A server that was chosen to be called may send a whole table; one that called may not.
        let reply_limit = if is_dialled { u32::MAX } else { MAX_CALL_BYTES };
        let calls = Arc::new(Semaphore::new(MAX_CALLS));
        let raft_call = Arc::new(Notify::new());
        let connection = Arc::new(Self {
            orders,
            calls,
            callee: Arc::clone(&callee),
            reply_limit,
            is_dialled,
            raft_call: Arc::clone(&raft_call),
        });
        origin.callback = (!is_dialled).then(|| Peer::shared(connection.clone()));

        let mut config = yamux::Config::default();
        config.set_max_connection_receive_window(None).set_max_num_streams(3 * MAX_CALLS);
        let mode = if is_dialled { Mode::Client } else { Mode::Server };
        let socket = BufStream::with_capacity(4096, 4096, socket).compat();
        let muxer = yamux::Connection::new(socket, config, mode);
        let mut driver = Driver {
            muxer,
            queue,
            opening: None,
            answers: JoinSet::new(),
            callee,
            origin,
            raft_call,
            owner,
        };
        Ok((connection, std::future::poll_fn(move |cx| driver.poll(cx))))
    }

    /// Returns once another server has begun to send Raft's traffic over it.
    pub(crate) async fn carries_raft(&self) {
        self.raft_call.notified().await;
    }
}

async fn greet(socket: &mut impl Socket) -> io::Result<()> {
    socket.write_all(&[&MAGIC[..], &[PROTOCOL_VERSION]].concat()).await?;
    socket.flush().await?;
    let mut greeting = [0; 7];
    socket.read_exact(&mut greeting).await?;
    match greeting {
        [magic @ .., _] if magic != *MAGIC => Err(breach(ONE_SIDED.to_owned())),
        // Each side speaks the lower of the two versions, and this is the first.
        _ => Ok(()),
    }
}

#[async_trait]
impl Handler for Connection {
    async fn handle(&self, request: Request) -> Result<Response, CallError> {
        if let Some(callback) = request.context.origin.callback.as_ref().filter(|_| self.is_dialled)
        {
            *lock(&self.callee) = Arc::clone(callback.handler());
        }
        let busy = |_| {
            CallError::new(ErrorKind::Busy, format!("{MAX_CALLS} calls to one agent are under way"))
        };
        let place = Arc::clone(&self.calls).try_acquire_owned().map_err(busy)?;
        let (opener, opened) = oneshot::channel();
        let _closed_if_refused = self.orders.send(Order::Open(opener));
        let stream = opened
            .await
            .map_err(|_| CallError::unreachable("the connection to the other agent has ended"))?;
        let guard = (place, self.orders.clone());
        exchange::call(stream.compat(), request, self.reply_limit, guard).await.map_err(|failure| {
            if matches!(failure, Failure::Silent) {
                let _already_closed = self.orders.send(Order::Close);
            }
            failure.into()
        })
    }

    fn is_closed(&self) -> bool {
        self.orders.is_closed()
    }
}

struct Driver {
    muxer: yamux::Connection<Compat<BufStream<Box<dyn Socket>>>>,
    queue: mpsc::UnboundedReceiver<Order>,
    opening: Option<oneshot::Sender<yamux::Stream>>,
    answers: JoinSet<io::Result<()>>,
    callee: Arc<Mutex<SharedHandler>>,
    origin: Origin,
    raft_call: Arc<Notify>,
    /// Learns of a panic in a call, even if the connection has ended by then.
    owner: Watched,
}

impl Driver {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            if self.opening.is_none() {
                match self.queue.poll_recv(cx) {
                    Poll::Ready(Some(Order::Open(opener))) => self.opening = Some(opener),
                    Poll::Ready(Some(Order::Close) | None) => return Poll::Ready(Ok(())),
                    Poll::Pending => {}
                }
            }
            if self.opening.is_some()
                && let Poll::Ready(stream) = self.muxer.poll_new_outbound(cx)
            {
                let stream = stream.map_err(failure)?;
                let _given_up = self.opening.take().map(|opener| opener.send(stream));
                continue;
            }
            if let Poll::Ready(Some(answered)) = self.answers.poll_join_next(cx) {
                outcome(answered).unwrap_or(Ok(()))?;
                continue;
            }
            let Some(stream) = std::task::ready!(self.muxer.poll_next_inbound(cx)) else {
                return Poll::Ready(Ok(()));
            };
            let stream = stream.map_err(failure)?;
            let callee = Arc::clone(&lock(&self.callee));
            let origin = self.origin.clone();
            self.answers.spawn(answer(
                stream,
                callee,
                origin,
                Arc::clone(&self.raft_call),
                self.owner.clone(),
            ));
        }
    }
}

/// Reads a call here, and has it answered on the threads that it belongs on.
async fn answer(
    stream: yamux::Stream,
    callee: SharedHandler,
    origin: Origin,
    raft_call: Arc<Notify>,
    owner: Watched,
) -> io::Result<()> {
    let Some(call) = Incoming::read(stream.compat()).await? else { return Ok(()) };
    let threads = match call.name() {
        _ if call.is_large() => Some(threads::requests()),
        name if threads::is_heartbeat(name) => None,
        name if threads::is_raft(name) && origin.role != Role::Client => {
            raft_call.notify_one();
            Some(threads::raft())
        }
        _ => Some(threads::requests()),
    };
    // Boxed, so that a call that waits is not held twice.
    let answering = Box::pin(async move { call.answer(&*callee, origin).await });
    let answering = owner.catch("a call", answering).map(|ended| ended.unwrap_or(Ok(())));
    match threads {
        Some(threads) => Owned::spawn(&threads, answering).await.unwrap_or(Ok(())),
        None => answering.await,
    }
}

fn failure(error: yamux::ConnectionError) -> io::Error {
    match error {
        yamux::ConnectionError::Io(error)
        | yamux::ConnectionError::Decode(yamux::FrameDecodeError::Io(error)) => error,
        yamux::ConnectionError::Closed => io::ErrorKind::ConnectionAborted.into(),
        other => breach(other.to_string()),
    }
}
