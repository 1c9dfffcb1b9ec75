//! Listening sockets and their backlogs.

use alloc::collections::VecDeque;

use gates::{Caller, Handle};

use crate::clock::SECOND_NS;
use crate::device::Device;
use crate::ip::Flow;
use crate::ports::covers;
use crate::secret::KeyedMap;
use crate::stack::Stack;
use crate::table::{Entry, Holder, Kind};
use crate::types::{Accepted, Endpoint, NetError, Protocol, Readiness, Socket};

/// Linux's default `somaxconn`.
const MAX_BACKLOG: u32 = 4096;
/// How long a peer has to finish its handshake, while it holds buffers and a place in the backlog.
const HANDSHAKE_TIMEOUT_NS: u64 = 20 * SECOND_NS;

pub(crate) struct Listener {
    backlog: usize,
    handshakes: KeyedMap<Handle, ()>,
    /// Has room for every handshake to finish.
    ready: VecDeque<Handle>,
}

impl Listener {
    pub fn readiness(&self) -> Readiness {
        Readiness::READABLE.when(!self.ready.is_empty())
    }

    /// Whether there is a place for another connection. As on Linux, there is one more than asked.
    fn make_room(&mut self) -> bool {
        self.handshakes.len() + self.ready.len() <= self.backlog
            && self.handshakes.try_reserve(1).is_ok()
            && self.ready.try_reserve(self.handshakes.len() + 1).is_ok()
    }
}

impl<D: Device> Stack<D> {
    fn listener(&mut self, handle: Handle) -> Option<&mut Listener> {
        match &mut self.table.entries.at_mut(handle)?.kind {
            Kind::Listener(listener) => Some(listener),
            _ => None,
        }
    }

    pub fn listen(
        &mut self,
        caller: Caller,
        socket: Socket,
        backlog: u32,
    ) -> Result<Readiness, NetError> {
        let backlog = backlog.min(MAX_BACKLOG) as usize;
        match &mut self.table.held(caller, socket)?.kind {
            Kind::Datagrams(_) => return Err(NetError::Unsupported),
            Kind::Stream(_) => return Err(NetError::Invalid),
            Kind::Listener(listener) => listener.backlog = backlog,
            Kind::Fresh => {
                let local = self.ensure_bound(socket.0)?;
                if self.rivals(Protocol::Tcp, local).any(Entry::is_listening) {
                    return Err(NetError::AddressInUse);
                }
                let handshakes = KeyedMap::with_hasher(*self.flows.hasher());
                self.table.held(caller, socket)?.kind =
                    Kind::Listener(Listener { backlog, handshakes, ready: VecDeque::new() });
                self.note_taker();
            }
        }
        self.readiness(caller, socket)
    }

    pub fn accept(&mut self, caller: Caller, listener: Socket) -> Result<Accepted, NetError> {
        let entry = self.table.held(caller, listener)?;
        let handle = match &mut entry.kind {
            Kind::Listener(listener) => listener.ready.pop_front().ok_or(NetError::WouldBlock)?,
            Kind::Datagrams(_) => return Err(NetError::Unsupported),
            Kind::Fresh | Kind::Stream(_) => return Err(NetError::Invalid),
        };
        let listener_readiness = entry.observe();
        let Flow { local, peer } = self.stream(handle).ok_or(NetError::BadSocket)?.flow;
        let entry = self.table.entries.at_mut(handle).ok_or(NetError::BadSocket)?;
        entry.holder = Holder::Owner;
        Ok(Accepted {
            socket: Socket(handle),
            local,
            peer,
            readiness: entry.observe(),
            listener_readiness,
        })
    }

    /// Resets the connections that were not accepted, and makes the socket fresh again.
    pub fn stop_listening(&mut self, handle: Handle) {
        let Some(entry) = self.table.entries.at_mut(handle) else { return };
        if let Kind::Listener(listener) = core::mem::replace(&mut entry.kind, Kind::Fresh) {
            for child in listener.ready.into_iter().chain(listener.handshakes.into_keys()) {
                self.abandon_stream(child, true);
            }
        }
    }

    pub fn listener_at(&self, local: Endpoint) -> Option<Handle> {
        self.ports.bound(Protocol::Tcp, local.port()).iter().copied().find(|&handle| {
            let entry = self.table.entries.at(handle);
            entry.is_some_and(|entry| entry.is_listening() && covers(entry.bound, local.address()))
        })
    }

    /// Makes a socket for a SYN, if the backlog and the memory have room for it.
    pub(super) fn begin_handshake(&mut self, listener: Handle, flow: Flow) -> Option<Handle> {
        self.listener(listener)?.make_room().then_some(())?;
        let owner = self.table.entries.owner(listener)?;
        let options = self.table.entries.at(listener)?.options;
        let mut connection = self.new_connection(&options).ok()?;
        connection.socket_mut().listen(flow.local.port()).ok()?;
        let handle = self
            .table
            .insert(owner, Entry::new(Kind::Fresh, Holder::Handshake(listener), options))
            .ok()?;
        if self.start_stream(handle, flow, connection, HANDSHAKE_TIMEOUT_NS).is_err() {
            self.table.remove(handle);
            return None;
        }
        self.listener(listener)?.handshakes.insert(handle, ());
        Some(handle)
    }

    pub(super) fn leave_handshake(&mut self, listener: Handle, child: Handle) {
        if let Some(listener) = self.listener(listener) {
            listener.handshakes.remove(&child);
        }
    }

    pub(super) fn finish_handshake(&mut self, handle: Handle, child: Handle) {
        self.leave_handshake(handle, child);
        if let Some(listener) = self.listener(handle) {
            listener.ready.push_back(child);
            self.table.notify(handle, Readiness::READABLE);
        }
    }
}
