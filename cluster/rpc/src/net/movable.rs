//! A socket that can change runtimes while it is in use.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A socket is woken by the runtime that it was made on, and so is late whenever that one is busy.
pub(crate) struct Movable {
    /// `None` after a move has failed.
    socket: Option<TcpStream>,
    is_moving: Arc<AtomicBool>,
}

/// Reaches a [`Movable`] that lies under TLS and the multiplexer.
#[derive(Default)]
pub(crate) struct Mover(Arc<AtomicBool>);

impl Mover {
    /// Gives the socket to the runtime that uses it next.
    pub(crate) fn release(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Movable {
    pub(crate) fn new(socket: TcpStream, mover: &Mover) -> Self {
        Self { socket: Some(socket), is_moving: Arc::clone(&mover.0) }
    }

    fn socket(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if self.is_moving.swap(false, Ordering::Relaxed)
            && let Some(socket) = self.socket.take()
        {
            self.socket = Some(TcpStream::from_std(socket.into_std()?)?);
        }
        self.socket.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for Movable {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().socket()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Movable {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().socket()?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().socket()?.poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().socket()?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().socket()?.poll_shutdown(context)
    }
}
