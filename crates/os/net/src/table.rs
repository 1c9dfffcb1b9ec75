//! Every socket, and which of them need a turn, a timer or their owner's attention.

use alloc::vec::Vec;

use gates::{Caller, Handle, Handles, Sink};

use crate::options::Options;
use crate::queue::Queue;
use crate::tcp::{Listener, Stream};
use crate::timers::Timers;
use crate::types::{Endpoint, Event, NetError, Protocol, Readiness, Socket};
use crate::udp::Datagrams;

/// Sockets of all kinds, those in mid-handshake and those lingering included.
const MAX_SOCKETS: usize = 1 << 16;

// Boxing the large variant would be an allocation that cannot fail gracefully, and most sockets
// are streams.
#[allow(clippy::large_enum_variant)]
pub(crate) enum Kind {
    /// A TCP socket that neither listens nor has a peer.
    Fresh,
    Listener(Listener),
    Stream(Stream),
    Datagrams(Datagrams),
}

/// Who a socket is waiting on. Only with [`Holder::Owner`] does its handle work in a gate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Owner,
    /// In mid-handshake, on behalf of this listener.
    Handshake(Handle),
    /// In a listener's queue.
    Backlog,
    /// Closed, and removed as soon as its connection ends.
    Nobody,
}

pub(crate) struct Entry {
    pub kind: Kind,
    pub holder: Holder,
    pub options: Options,
    /// What `bind` gave it, or the default. A socket with a port here is in the table of ports.
    pub bound: Endpoint,
    pub error: Option<NetError>,
    /// The readiness when it was last looked at, against which edges are found.
    seen: Readiness,
    raised: Readiness,
}

impl Entry {
    pub fn new(kind: Kind, holder: Holder, options: Options) -> Self {
        let none = Readiness::NONE;
        let mut entry = Self {
            kind,
            holder,
            options,
            bound: Endpoint::default(),
            error: None,
            seen: none,
            raised: none,
        };
        entry.observe();
        entry
    }

    pub fn protocol(&self) -> Protocol {
        if matches!(self.kind, Kind::Datagrams(_)) { Protocol::Udp } else { Protocol::Tcp }
    }

    pub fn is_listening(&self) -> bool {
        matches!(self.kind, Kind::Listener(_))
    }

    /// The readiness now, which the caller is about to be told.
    pub fn observe(&mut self) -> Readiness {
        self.seen = Readiness::ERROR.when(self.error.is_some())
            | match &self.kind {
                Kind::Fresh => Readiness::initial(Protocol::Tcp),
                Kind::Listener(listener) => listener.readiness(),
                Kind::Stream(stream) => stream.readiness(&self.options),
                Kind::Datagrams(datagrams) => datagrams.readiness(),
            };
        self.seen
    }
}

pub(crate) struct Table {
    pub entries: Handles<Entry>,
    /// Sockets that may have something to send.
    pub dirty: Queue,
    pub timers: Timers,
    /// Whether an event has been raised since this was cleared.
    pub news: bool,
    events: Vec<(Caller, Queue)>,
}

impl Table {
    pub fn new() -> Self {
        Self {
            entries: Handles::new(MAX_SOCKETS),
            dirty: Queue::default(),
            timers: Timers::default(),
            news: false,
            events: Vec::new(),
        }
    }

    pub fn insert(&mut self, owner: Caller, entry: Entry) -> Result<Handle, NetError> {
        let handle = self.entries.insert(owner, entry).map_err(|_| NetError::TooManySockets)?;
        if let Err(error) = self.prepare(owner, handle) {
            self.entries.remove(owner, handle);
            return Err(error);
        }
        Ok(handle)
    }

    fn prepare(&mut self, owner: Caller, handle: Handle) -> Result<(), NetError> {
        if events_of(&mut self.events, owner).is_none() {
            self.events.try_reserve(1).map_err(|_| NetError::OutOfMemory)?;
            self.events.push((owner, Queue::default()));
        }
        events_of(&mut self.events, owner).map_or(Ok(()), |events| events.prepare(handle))?;
        self.dirty.prepare(handle)?;
        self.timers.prepare(handle)
    }

    pub fn remove(&mut self, handle: Handle) -> Option<Entry> {
        let owner = self.entries.owner(handle)?;
        self.forget_events(handle);
        self.dirty.remove(handle);
        self.timers.cancel(handle);
        self.entries.remove(owner, handle)
    }

    /// The socket behind a handle that came through a gate.
    pub fn held(&mut self, caller: Caller, socket: Socket) -> Result<&mut Entry, NetError> {
        let entry = self.entries.get_mut(caller, socket.0);
        entry.filter(|entry| entry.holder == Holder::Owner).ok_or(NetError::BadSocket)
    }

    /// Queues an event if a bit of the socket's readiness has come on, or is among `fresh`.
    pub fn notify(&mut self, handle: Handle, fresh: Readiness) {
        let Some(entry) = self.entries.at_mut(handle) else { return };
        let before = entry.seen;
        let raised = entry.observe().without(before) | fresh;
        if raised == Readiness::NONE || entry.holder != Holder::Owner {
            return;
        }
        entry.raised |= raised;
        self.news = true;
        if let Some(events) = self.events_with(handle) {
            events.push(handle);
        }
    }

    pub fn forget_events(&mut self, handle: Handle) {
        if let Some(events) = self.events_with(handle) {
            events.remove(handle);
        }
    }

    pub fn take_events(&mut self, caller: Caller, sink: &mut Sink<'_, Event>) {
        let Some(events) = events_of(&mut self.events, caller) else { return };
        while sink.room() > 0
            && let Some(handle) = events.pop()
            && let Some(entry) = self.entries.at_mut(handle)
        {
            sink.push(Event::new(
                Socket(handle),
                entry.observe(),
                core::mem::take(&mut entry.raised),
            ));
        }
    }

    fn events_with(&mut self, handle: Handle) -> Option<&mut Queue> {
        events_of(&mut self.events, self.entries.owner(handle)?)
    }
}

fn events_of(events: &mut [(Caller, Queue)], caller: Caller) -> Option<&mut Queue> {
    events.iter_mut().find(|(owner, _)| *owner == caller).map(|(_, queue)| queue)
}
