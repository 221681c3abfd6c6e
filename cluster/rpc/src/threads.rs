//! Which threads do what, so that no request can delay Raft or a heartbeat.
//!
//! | Threads | Run |
//! | --- | --- |
//! | The program's own runtime | Connections between agents, heartbeats, and the agent's loops |
//! | [`raft`], one | The connections that carry Raft |
//! | [`requests`], one for each core | The HTTP API, and every other call |
//! | [`aside`], half as many | The parts of a request that can be long |
//!
//! They are started when they are first needed, and all agents of a process share them.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{future, io, thread};

use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

use crate::Call;
use crate::calls::{Heartbeat, RaftMessages, RaftSnapshot, RegisterNode};

/// Reading or writing more bytes than this takes long enough to be done [`aside`].
pub const LARGE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Other,
    Raft,
    Requests,
    Aside,
}

thread_local! {
    static DUTY: Cell<Duty> = const { Cell::new(Duty::Other) };
}

/// The thread for Raft's connections.
pub fn raft() -> Handle {
    static STARTED: Mutex<Option<Handle>> = Mutex::new(None);
    start_once(&STARTED, || {
        let runtime = builder(Builder::new_current_thread(), "raft-io").build()?;
        let handle = runtime.handle().clone();
        // If the thread cannot start, its runtime must not be dropped inside this one.
        let runtime = std::mem::ManuallyDrop::new(runtime);
        thread::Builder::new().name("raft-net".to_owned()).spawn(move || {
            DUTY.set(Duty::Raft);
            runtime.block_on(future::pending::<()>());
        })?;
        Ok(handle)
    })
}

/// The threads for requests. A program that runs on a runtime of one thread keeps them there.
pub fn requests() -> Handle {
    static STARTED: Mutex<Option<Handle>> = Mutex::new(None);
    if is_fit_for_requests() {
        return Handle::current();
    }
    start_once(&STARTED, || {
        let mut builder = builder(Builder::new_multi_thread(), "requests");
        let runtime = builder.on_thread_start(|| DUTY.set(Duty::Requests)).build()?;
        Ok(Box::leak(Box::new(runtime)).handle().clone())
    })
}

/// Whether this is one of the [`requests`] threads.
pub fn is_fit_for_requests() -> bool {
    match DUTY.get() {
        Duty::Requests | Duty::Aside => true,
        Duty::Raft => false,
        Duty::Other => Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread,
    }
}

fn builder(mut builder: Builder, name: &str) -> Builder {
    builder.thread_name(name).thread_keep_alive(Duration::from_secs(2)).enable_all();
    builder
}

fn start_once(started: &Mutex<Option<Handle>>, start: fn() -> io::Result<Handle>) -> Handle {
    let mut started = started.lock().unwrap_or_else(PoisonError::into_inner);
    match started.clone().map_or_else(start, Ok) {
        Ok(handle) => started.insert(handle).clone(),
        Err(error) => {
            tracing::error!("cannot start more threads, so this work shares the others: {error}");
            Handle::current()
        }
    }
}

/// Whether a call is answered where it arrives, and so waits behind no request.
pub fn is_heartbeat(call: &str) -> bool {
    matches!(call, Heartbeat::NAME | RegisterNode::NAME)
}

/// Whether a call belongs on the [`raft`] thread.
pub fn is_raft(call: &str) -> bool {
    matches!(call, RaftMessages::NAME | RaftSnapshot::NAME)
}

/// Runs slow `work` without blocking the threads that other requests need.
///
/// Only a few such futures run at once, and they take turns whenever they wait or yield.
pub async fn aside<T>(work: Pin<&mut (dyn Future<Output = T> + Send)>) -> T {
    aside_once(&AtomicBool::new(true), work).await
}

/// Like [`aside`], from the time that `work` sets `is_long` and yields.
pub async fn aside_once<T>(
    is_long: &AtomicBool,
    mut work: Pin<&mut (dyn Future<Output = T> + Send)>,
) -> T {
    static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(thread::available_parallelism().map_or(0, |cores| cores.get() / 2).max(2))
    });
    loop {
        let turn = match DUTY.get() == Duty::Requests && is_long.load(Ordering::Relaxed) {
            true => TURNS.acquire().await.ok(),
            false => None,
        };
        let once = |context: &mut Context<'_>| match turn {
            Some(_) => Poll::Ready(tokio::task::block_in_place(|| {
                let _back = Reassigned(DUTY.replace(Duty::Aside));
                work.as_mut().poll(context)
            })),
            None => Poll::Ready(work.as_mut().poll(context)),
        };
        if let Poll::Ready(done) = future::poll_fn(once).await {
            return done;
        }
        drop(turn);
        let mut is_woken = false;
        let wait = |_: &mut Context<'_>| match std::mem::replace(&mut is_woken, true) {
            true => Poll::Ready(()),
            false => Poll::Pending, // `work` has the waker.
        };
        future::poll_fn(wait).await;
    }
}

struct Reassigned(Duty);

impl Drop for Reassigned {
    fn drop(&mut self) {
        DUTY.set(self.0);
    }
}
