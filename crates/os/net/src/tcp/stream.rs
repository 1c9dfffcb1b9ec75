//! A TCP socket with a peer, as its owner sees it.

use gates::{Sink, Source};
use smoltcp::socket::tcp::State;

use super::connection::{Connection, WRITABLE_DIVISOR};
use super::engine::{Engines, Rehearsal};
use crate::budget::Budget;
use crate::clock::NEVER;
use crate::ip::Flow;
use crate::options::Options;
use crate::types::{NetError, Queued, Readiness, Receive, Shutdown};

pub(crate) struct Stream {
    pub flow: Flow,
    /// Gone once the connection has ended and its bytes have been read.
    pub(super) connection: Option<Connection>,
    /// When to give up a handshake, or a connection that its owner has closed.
    pub(super) give_up_at_ns: u64,
    pub(super) connected: bool,
    pub(super) ended: bool,
    pub(super) fin_received: bool,
    read_shut: bool,
    write_shut: bool,
}

impl Stream {
    pub(super) fn new(flow: Flow, connection: Connection, give_up_at_ns: u64) -> Self {
        Self {
            flow,
            connection: Some(connection),
            give_up_at_ns,
            connected: false,
            ended: false,
            fin_received: false,
            read_shut: false,
            write_shut: false,
        }
    }

    /// A connection of which only the addresses are left.
    pub fn lost(flow: Flow) -> Self {
        Self {
            flow,
            connection: None,
            give_up_at_ns: NEVER,
            connected: false,
            ended: true,
            fin_received: false,
            read_shut: false,
            write_shut: false,
        }
    }

    pub fn is_connecting(&self) -> bool {
        !self.connected && !self.ended
    }

    pub fn has_connected(&self) -> bool {
        self.connected
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// The connection, until it ends.
    pub(super) fn live(&mut self) -> Option<&mut Connection> {
        self.connection.as_mut().filter(|_| !self.ended)
    }

    pub fn queued(&self) -> Queued {
        self.connection.as_ref().map_or_else(Queued::default, |connection| Queued {
            readable_bytes: connection.inbox.readable_bytes,
            unsent_bytes: if self.ended { 0 } else { connection.socket().send_queue() },
        })
    }

    pub fn has_unsent(&self) -> bool {
        let fin_is_unsent = |connection: &Connection| {
            !connection.sent.fin
                && matches!(
                    connection.socket().state(),
                    State::FinWait1 | State::Closing | State::LastAck
                )
        };
        !self.ended
            && (self.queued().unsent_bytes > 0
                || self.connection.as_ref().is_some_and(fin_is_unsent))
    }

    /// The sizes in force of the receive and send buffers.
    pub fn buffer_bytes(&self, options: &Options) -> Option<(usize, usize)> {
        let connection = self.connection.as_ref()?;
        let send_bytes = options.send_buffer_bytes.unwrap_or(usize::MAX);
        Some((connection.inbox.capacity_bytes, connection.socket().send_capacity().min(send_bytes)))
    }

    pub fn readiness(&self, options: &Options) -> Readiness {
        if self.is_connecting() {
            return Readiness::NONE;
        }
        let Queued { readable_bytes, unsent_bytes } = self.queued();
        let send_bytes = self.buffer_bytes(options).map_or(0, |(_, send)| send);
        let read_closed = self.read_shut || self.fin_received || self.ended;
        let write_closed = self.write_shut || self.ended;
        Readiness::READABLE.when(read_closed || readable_bytes > 0)
            | Readiness::WRITABLE
                .when(write_closed || unsent_bytes + send_bytes / WRITABLE_DIVISOR <= send_bytes)
            | Readiness::READ_CLOSED.when(read_closed)
            | Readiness::HANG_UP.when(read_closed && write_closed)
    }

    pub fn configure(&mut self, options: &Options) {
        if let Some(connection) = self.live() {
            connection.socket_mut().set_hop_limit(Some(options.time_to_live));
            options.receive_buffer_bytes.inspect(|&it| connection.inbox.capacity_bytes = it);
        }
    }

    pub fn write(
        &mut self,
        data: Source<'_>,
        options: &Options,
        budget: &mut Budget,
        (engines, now_ns): (&mut Engines, u64),
    ) -> Result<usize, NetError> {
        if self.is_connecting() {
            return Err(NetError::WouldBlock);
        }
        let rehearsal = &mut Rehearsal { engines, flow: self.flow, now_ns };
        let connection = self
            .live()
            .filter(|connection| connection.socket().may_send())
            .ok_or(NetError::BrokenPipe)?;
        match connection.write(data, options, budget, rehearsal) {
            0 if !data.is_empty() => Err(NetError::WouldBlock),
            bytes => Ok(bytes),
        }
    }

    /// As on Linux, bytes come first, then the peer's FIN, then a pending `error`.
    pub fn read(
        &mut self,
        sink: &mut Sink<'_>,
        mode: Receive,
        (options, error): (&Options, &mut Option<NetError>),
        budget: &mut Budget,
    ) -> Result<usize, NetError> {
        if let Some(Connection { inbox, .. }) = &mut self.connection
            && inbox.readable_bytes > 0
        {
            let bytes = match mode {
                Receive::Consume => inbox.read(sink, budget),
                Receive::Peek => inbox.peek(sink),
            };
            if options.receive_buffer_bytes.is_none() {
                inbox.grow(if budget.can_spare(0) { budget.widest_bytes() } else { 0 });
            }
            self.free_if_spent(budget);
            Ok(bytes)
        } else if self.fin_received {
            Ok(0)
        } else if let Some(error) = error.take() {
            Err(error)
        } else if self.read_shut || self.ended {
            Ok(0)
        } else {
            Err(NetError::WouldBlock)
        }
    }

    pub fn owes_window_update(&self) -> bool {
        self.connected
            && !self.ended
            && !self.fin_received
            && self.connection.as_ref().is_some_and(|it| it.inbox.owes_window_update())
    }

    pub fn shut(&mut self, how: Shutdown) -> Result<(), NetError> {
        let connection = self.live().ok_or(NetError::NotConnected)?;
        if how != Shutdown::Read {
            connection.socket_mut().close();
            self.write_shut = true;
        }
        self.read_shut |= how != Shutdown::Write;
        Ok(())
    }

    /// Frees the buffers of a connection that has ended, unless they hold something to read.
    pub(super) fn free_if_spent(&mut self, budget: &mut Budget) {
        if self.ended && self.queued().readable_bytes == 0 {
            self.free(budget);
        }
    }

    pub(super) fn free(&mut self, budget: &mut Budget) {
        budget.refund(self.connection.take().map_or(0, |connection| connection.memory_bytes()));
    }
}
