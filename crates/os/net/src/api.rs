//! The gates: BSD sockets that never block.

use gates::{Caller, Sink, Source, gate};

use crate::blueprint::Blueprint;
use crate::ip::Flow;
use crate::service::with_stack;
use crate::types::{
    Accepted, Configuration, Endpoint, Event, NetError, Protocol, Queued, Readiness, Receive,
    Shutdown, Socket, SocketOption, Statistics, Transfer,
};

/// Opens a socket, whose readiness is [`Readiness::initial`].
#[gate]
pub fn open(caller: Caller, protocol: Protocol) -> Result<Socket, NetError> {
    with_stack(|stack| stack.open(caller, protocol))
}

/// Gives a socket its local address. Port 0 picks a free port.
#[gate]
pub fn bind(caller: Caller, socket: Socket, local: Endpoint) -> Result<(), NetError> {
    with_stack(|stack| stack.bind(caller, socket, local))
}

/// Makes a TCP socket listen, or changes its backlog, which is clamped to 4096.
/// Returns its readiness afterwards.
#[gate]
pub fn listen(caller: Caller, socket: Socket, backlog: u32) -> Result<Readiness, NetError> {
    with_stack(|stack| stack.listen(caller, socket, backlog))
}

/// Takes the oldest connection that has finished its handshake.
#[gate]
pub fn accept(caller: Caller, listener: Socket) -> Result<Accepted, NetError> {
    with_stack(|stack| stack.accept(caller, listener))
}

/// Sets a socket's peer, and returns its readiness afterwards.
///
/// For TCP, `Ok` only starts the handshake (`EINPROGRESS`). An event raises `WRITABLE` when that
/// ends, and [`take_error`] then says whether it failed. For UDP, `Ok` is final, and
/// `Endpoint::default()` removes the peer.
#[gate]
pub fn connect(caller: Caller, socket: Socket, peer: Endpoint) -> Result<Readiness, NetError> {
    with_stack(|stack| stack.connect(caller, socket, peer))
}

/// Queues as much of `data` as fits on a stream, or sends it as one datagram to the socket's peer.
///
/// [`NetError::WouldBlock`] means that `WRITABLE` is off.
#[gate]
pub fn send(caller: Caller, socket: Socket, data: Source<'_>) -> Result<Transfer, NetError> {
    with_stack(|stack| stack.send(caller, socket, data, None))
}

/// Like [`send`], to `peer`. A stream ignores `peer`.
#[gate]
pub fn send_to(
    caller: Caller,
    socket: Socket,
    data: Source<'_>,
    peer: Endpoint,
) -> Result<Transfer, NetError> {
    with_stack(|stack| stack.send(caller, socket, data, Some(peer)))
}

/// Appends received bytes to `sink`: as many as fit from a stream, or one datagram, cut to fit.
///
/// [`Transfer::bytes`] is zero at the end of a stream. For a datagram it is the whole length, which
/// is more than `sink` took if it was cut. [`NetError::WouldBlock`] means that `READABLE` is off.
#[gate]
pub fn receive(
    caller: Caller,
    socket: Socket,
    sink: &mut Sink<'_>,
    mode: Receive,
) -> Result<Transfer, NetError> {
    with_stack(|stack| stack.receive(caller, socket, sink, mode)).map(|(transfer, _)| transfer)
}

/// Like [`receive`], and also says who sent the bytes.
#[gate]
pub fn receive_from(
    caller: Caller,
    socket: Socket,
    sink: &mut Sink<'_>,
    mode: Receive,
) -> Result<(Transfer, Endpoint), NetError> {
    with_stack(|stack| stack.receive(caller, socket, sink, mode))
}

/// Ends one direction or both, and returns the socket's readiness afterwards.
#[gate]
pub fn shutdown(caller: Caller, socket: Socket, how: Shutdown) -> Result<Readiness, NetError> {
    with_stack(|stack| stack.shutdown(caller, socket, how))
}

/// Gives up a socket. A connection delivers what was written and then ends, in the background and
/// within a bound. It is reset instead if data is unread or its linger time is zero.
#[gate]
pub fn close(caller: Caller, socket: Socket) -> Result<(), NetError> {
    with_stack(|stack| stack.close(caller, socket))
}

/// Makes again a socket that was lost in a restart, and returns it with its readiness.
///
/// It gets its address even before a lease is back, and its port unless another caller has that.
/// A TCP connection comes back reset, and its peer is reset as by [`disown`].
#[gate]
pub fn restore(caller: Caller, blueprint: Blueprint) -> Result<(Socket, Readiness), NetError> {
    with_stack(|stack| stack.restore(caller, blueprint))
}

/// Resets the peer of a TCP connection that was lost in a restart, even one that sends nothing.
/// Returns `false`, and does nothing, if the stack has such a connection.
#[gate]
pub fn disown(local: Endpoint, peer: Endpoint) -> Result<bool, NetError> {
    with_stack(|stack| stack.disown(Flow { local, peer }))
}

/// The socket's own address, or `0.0.0.0:0` before it has one.
#[gate]
pub fn local_address(caller: Caller, socket: Socket) -> Result<Endpoint, NetError> {
    with_stack(|stack| stack.local_address(caller, socket))
}

/// The address that the socket is connected to.
#[gate]
pub fn peer_address(caller: Caller, socket: Socket) -> Result<Endpoint, NetError> {
    with_stack(|stack| stack.peer_address(caller, socket))
}

/// Returns and clears the pending error (`SO_ERROR`), and so turns `ERROR` off.
/// A [`send`], [`receive`] or [`connect`] that fails with that error clears it too.
#[gate]
pub fn take_error(caller: Caller, socket: Socket) -> Result<Option<NetError>, NetError> {
    with_stack(|stack| stack.take_error(caller, socket))
}

/// The socket's readiness now. Events and results already tell every change.
#[gate]
pub fn readiness(caller: Caller, socket: Socket) -> Result<Readiness, NetError> {
    with_stack(|stack| stack.readiness(caller, socket))
}

/// How much the socket's buffers hold.
#[gate]
pub fn queued(caller: Caller, socket: Socket) -> Result<Queued, NetError> {
    with_stack(|stack| stack.queued(caller, socket))
}

/// Sets an option, which takes effect at once.
#[gate]
pub fn set_option(
    caller: Caller,
    socket: Socket,
    option: SocketOption,
    value: u32,
) -> Result<(), NetError> {
    with_stack(|stack| stack.set_option(caller, socket, option, value))
}

/// Moves a socket to a zone. What it sends to the machine itself reaches only sockets of that zone.
/// Each starts in zone 0, or in that of its listener.
#[gate]
pub fn set_zone(caller: Caller, socket: Socket, zone: u32) -> Result<(), NetError> {
    with_stack(|stack| stack.set_zone(caller, socket, zone))
}

/// Reads an option.
#[gate]
pub fn option(caller: Caller, socket: Socket, option: SocketOption) -> Result<u32, NetError> {
    with_stack(|stack| stack.option(caller, socket, option))
}

/// Appends an event for each of the caller's sockets on which something has happened since its last
/// one. `Bells::NET_READY` rings when there are new ones. Call again if `events` comes back full.
#[gate]
pub fn take_events(caller: Caller, events: &mut Sink<'_, Event>) -> Result<(), NetError> {
    with_stack(|stack| {
        stack.take_events(caller, events);
        Ok(())
    })
}

/// Whether ending the run now would lose something: bytes that a peer has not acknowledged, or a FIN,
/// reset or datagram that has not left. Once this has answered `true`, `Bells::NET_READY` rings when
/// that changes. To exit, close every socket and wait on this, with a deadline.
#[gate]
pub fn has_unsent() -> Result<bool, NetError> {
    with_stack(|stack| Ok(stack.watch_unsent()))
}

/// The device's addresses. With DHCP they are zero until there is a lease.
#[gate]
pub fn configuration() -> Result<Configuration, NetError> {
    with_stack(|stack| Ok(stack.configuration()))
}

/// Counts sockets and memory. It visits every socket.
#[gate]
pub fn statistics() -> Result<Statistics, NetError> {
    let heap_live_bytes = heap::usage().live_bytes as usize;
    with_stack(|stack| Ok(Statistics { heap_live_bytes, ..stack.statistics() }))
}
