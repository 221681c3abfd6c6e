//! Binding the agent's ports, and the addresses that others are told.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use drover_model::is_private;
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio::runtime::Handle;

use crate::{AgentError, Listen};

pub(crate) async fn tcp(
    what: &'static str,
    listen: &Listen,
) -> Result<(TcpListener, String), AgentError> {
    bind(what, listen, listener, TcpListener::local_addr).await
}

async fn listener(address: SocketAddr) -> io::Result<TcpListener> {
    // Past the default of 128, a burst of connections waits a second for each lost handshake.
    const BACKLOG: u32 = 4096;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub(crate) async fn udp(
    what: &'static str,
    listen: &Listen,
) -> Result<(UdpSocket, String), AgentError> {
    bind(what, listen, UdpSocket::bind, UdpSocket::local_addr).await
}

async fn bind<S, F: Future<Output = io::Result<S>>>(
    what: &'static str,
    listen: &Listen,
    open: fn(SocketAddr) -> F,
    address_of: fn(&S) -> io::Result<SocketAddr>,
) -> Result<(S, String), AgentError> {
    let failed = |cause| AgentError::Listen { what, address: listen.bind, cause };
    let socket = match open(listen.bind).await {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && listen.any_port_if_taken => {
            open(SocketAddr::new(listen.bind.ip(), 0)).await
        }
        opened => opened,
    };
    let socket = socket.map_err(failed)?;
    let mut bound = address_of(&socket).map_err(failed)?;
    if bound.ip().is_unspecified() {
        bound.set_ip(own_address().unwrap_or(Ipv4Addr::LOCALHOST.into()));
    }
    let advertised =
        listen.advertise.as_ref().map_or(bound.to_string(), |host| with_port(host, bound.port()));
    Ok((socket, advertised))
}

/// The best address beyond loopback: private IPv4 first, but not that of a bridge for containers.
fn own_address() -> Option<IpAddr> {
    let is_for_guests = |name: &str| {
        ["docker", "nomad", "br-", "virbr", "cni"].iter().any(|start| name.starts_with(start))
    };
    let interfaces =
        if_addrs::get_if_addrs().ok()?.into_iter().filter(|found| !found.is_link_local());
    interfaces
        .min_by_key(|found| {
            (
                found.is_loopback(),
                is_for_guests(&found.name),
                !is_private(found.ip()),
                found.ip().is_ipv6(),
            )
        })
        .map(|found| found.ip())
}

/// `address`, with `port` unless it has one.
pub fn with_port(address: &str, port: u16) -> String {
    match address.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, port).to_string(),
        Err(_) if address.contains(':') => address.to_owned(),
        Err(_) => format!("{address}:{port}"),
    }
}

/// Has `threads` notice the socket's connections, and not the runtime that has opened it.
pub(crate) fn move_to(threads: &Handle, socket: TcpListener) -> std::io::Result<TcpListener> {
    let socket = socket.into_std()?;
    let _there = threads.enter();
    TcpListener::from_std(socket)
}
