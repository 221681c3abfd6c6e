//! Raft's messages and snapshots, as calls between servers.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use drover_rpc::calls::{ClusterInfo, RaftMessages, RaftSender, RaftSnapshot};
use drover_rpc::tasks::{Owned, outcome};
use drover_rpc::{CallError, ErrorKind, Options, Request, Role, Upload, threads};
use drover_state::raft::{ServerId, Transport};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::Directory;
use crate::cluster::Founder;
use crate::log::Replica;
use crate::pipeline::CallContext;
use crate::server::lock;

/// Messages past this many for one peer are dropped, as a network may drop them.
const QUEUED_MESSAGES: usize = 1024;
/// Messages past this many queued bytes for one peer are dropped too.
const QUEUED_BYTES: usize = 64 << 20;
const REDIAL_PAUSE: Duration = Duration::from_millis(40);
const PIECE_BYTES: u64 = 256 << 10;

/// Each lane has its own connection, so that a large entry delays no heartbeat or vote.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lane {
    Entries,
    Others,
}

struct Queue {
    messages: mpsc::Sender<(Vec<u8>, OwnedSemaphorePermit)>,
    bytes: Arc<Semaphore>,
}

pub(super) struct Network {
    directory: Arc<Directory>,
    cluster_info: ClusterInfo,
    /// For starting Raft's thread, which a server without peers never needs.
    runtime: Handle,
    queues: Mutex<HashMap<(ServerId, Lane), Queue>>,
    /// The last error with each peer, so that it is logged once.
    errors: Arc<Mutex<HashMap<ServerId, String>>>,
}

impl Network {
    pub(super) fn new(directory: Arc<Directory>, cluster_info: ClusterInfo) -> Self {
        Self {
            directory,
            cluster_info,
            runtime: Handle::current(),
            queues: Mutex::default(),
            errors: Arc::default(),
        }
    }

    fn sender(&self, to: ServerId) -> RaftSender {
        RaftSender {
            cluster_info: self.cluster_info.clone(),
            address: self.directory.address.clone(),
            from: self.directory.id.get(),
            to: to.get(),
        }
    }

    fn thread(&self) -> Handle {
        let _in_case_none_can_start = self.runtime.enter();
        threads::raft()
    }

    fn queue(&self, to: ServerId, lane: Lane, message: Vec<u8>) {
        let mut queues = lock(&self.queues);
        if queues.get(&(to, lane)).is_none_or(|queue| queue.messages.is_closed()) {
            queues.insert((to, lane), self.open(to));
        }
        let queue = &queues[&(to, lane)];
        let size = message.len().min(QUEUED_BYTES);
        if let Ok(room) = Arc::clone(&queue.bytes).try_acquire_many_owned(size as u32) {
            let _may_be_lost = queue.messages.try_send((message, room));
        }
    }

    /// A queue that lasts as long as one connection does.
    fn open(&self, to: ServerId) -> Queue {
        let (messages, queued) = mpsc::channel(QUEUED_MESSAGES);
        let request = Request::new(RaftMessages::new(self.sender(to)), Options::default())
            .with_upload(Some(upload(queued, |(message, _room)| message)));
        let directory = Arc::clone(&self.directory);
        let errors = Arc::clone(&self.errors);
        self.directory.tasks().spawn(&self.thread(), "a connection for Raft", async move {
            let peer = directory.dial(to).await;
            if peer.is_err() {
                tokio::time::sleep(REDIAL_PAUSE).await;
            }
            if let Err(error) = async { peer?.send(request).await }.await
                && lock(&errors).insert(to, error.to_string()) != Some(error.to_string())
            {
                tracing::warn!("cannot send to server {to}: {error}");
            }
        });
        Queue { messages, bytes: Arc::new(Semaphore::new(QUEUED_BYTES)) }
    }
}

fn upload<T: Send + 'static>(mut pieces: mpsc::Receiver<T>, bytes: fn(T) -> Vec<u8>) -> Upload {
    stream::poll_fn(move |context| pieces.poll_recv(context)).map(bytes).map(Ok).boxed()
}

impl Transport for Network {
    fn send(&self, to: ServerId, message: Vec<u8>) {
        self.queue(to, Lane::Others, message);
    }

    fn send_entries(&self, to: ServerId, message: Vec<u8>) {
        self.queue(to, Lane::Entries, message);
    }

    fn send_snapshot(&self, to: ServerId, snapshot: &mut (dyn Read + Send)) -> io::Result<()> {
        let (pieces, queued) = mpsc::channel(4);
        let request = Request::new(RaftSnapshot::new(self.sender(to)), Options::default())
            .with_upload(Some(upload(queued, |piece| piece)));
        let directory = Arc::clone(&self.directory);
        let thread = self.thread();
        let sending = async move { directory.dial(to).await?.send(request).await.map(drop) };
        let sending = Owned::spawn(&thread, sending);
        loop {
            let mut piece = Vec::new();
            if snapshot.take(PIECE_BYTES).read_to_end(&mut piece)? == 0
                || pieces.blocking_send(piece).is_err()
            {
                break;
            }
        }
        drop(pieces);
        thread.block_on(sending).ok_or(io::ErrorKind::Interrupted)?.map_err(io::Error::other)
    }
}

impl Founder {
    /// Lets only this cluster's servers in. The first to call makes a new server part of its cluster.
    async fn admit(
        &self,
        sender: RaftSender,
        context: CallContext,
    ) -> Result<(Replica, Upload), CallError> {
        let refuse = |reason: &str| {
            Err(CallError::new(ErrorKind::Denied, format!("{} {reason}", self.config.name)))
        };
        let is_foreign = matches!(&context.origin.role, Role::Server { region } if *region != self.config.region);
        if is_foreign || sender.cluster_info.region != self.config.region {
            return refuse("is a server of another region");
        } else if sender.to != self.directory.id.get() {
            return refuse("has that address now, and another id");
        }
        let theirs = sender.cluster_info.id;
        let ours = self.enter(sender.cluster_info).await.map_err(|error| {
            self.failure.report(error.clone());
            CallError::internal(error)
        });
        if ours? != theirs {
            return refuse(
                "belongs to another cluster, and joins no other while it keeps its data folder",
            );
        }
        if let Some(from) = ServerId::new(sender.from) {
            self.directory.hear_of(from, &sender.address);
        }
        Ok((
            self.log.replica()?,
            context.upload.ok_or_else(|| CallError::invalid("nothing follows the call"))?,
        ))
    }

    pub(crate) async fn receive_messages(
        self,
        call: RaftMessages,
        context: CallContext,
    ) -> Result<(), CallError> {
        let from = ServerId::new(call.sender.from);
        let (replica, mut messages) = self.admit(call.sender, context).await?;
        let status = replica.status();
        while let Some(message) = messages.try_next().await? {
            replica.receive(&message).map_err(CallError::invalid)?;
            if status.borrow().leader == from {
                self.directory.hear_from_leader();
            }
        }
        Ok(())
    }

    pub(crate) async fn receive_snapshot(
        self,
        call: RaftSnapshot,
        context: CallContext,
    ) -> Result<(), CallError> {
        let (replica, pieces) = self.admit(call.sender, context).await?;
        let reader = SyncIoBridge::new(StreamReader::new(
            pieces.map_ok(io::Cursor::new).map_err(io::Error::other),
        ));
        let installed = tokio::task::spawn_blocking(move || replica.install_snapshot(reader)).await;
        outcome(installed)
            .ok_or_else(|| CallError::unreachable("the server has stopped"))?
            .map_err(CallError::invalid)
    }
}
