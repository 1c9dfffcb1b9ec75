//! Unix sockets (unix(7)). None ever leaves the sandbox that it was made in.

mod connection;
mod flight;
mod names;
mod queue;
#[cfg(test)]
mod tests;
mod transfer;

use alloc::collections::VecDeque;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

pub use flight::{Parcel, collect_cycles};
use linux_raw_sys::general::S_IFSOCK;
pub use names::{Name, Place};
use net::{LINGER_OFF, Receive, Shutdown, SocketOption};
use queue::Queue;
pub use queue::{Envelope, Sender};

use super::{Address, Kind, Socket, Timeouts};
use crate::errno::{EINVAL, ENOPROTOOPT, ENOTCONN, EOPNOTSUPP, Errno, Result, require};
use crate::file::Object;
use crate::layouts::Stat;
use crate::sandbox::SandboxId;
use crate::watch::{Events, Watchers};

/// Linux's default for `SO_SNDBUF` and `SO_RCVBUF`, and the bounds on what they can be set to.
const DEFAULT_BYTES: usize = 208 << 10;
const MIN_BYTES: usize = 4608;
const MAX_BYTES: usize = 2 * DEFAULT_BYTES;

/// The one owner of an [`End`], which closes when this is dropped.
pub struct UnixSocket(Rc<End>);

/// A socket, as its owner and other sockets see it.
struct End {
    kind: Kind,
    sandbox: SandboxId,
    name: RefCell<Name>,
    binding: RefCell<Option<names::Binding>>,
    state: RefCell<State>,
    /// What has arrived.
    queue: RefCell<Queue>,
    is_read_shut: Cell<bool>,
    is_write_shut: Cell<bool>,
    /// Whether it still waits in a listener's backlog.
    is_unaccepted: Cell<bool>,
    error: Cell<Option<Errno>>,
    /// `SO_PEERCRED`. A listener's is its own, for those that connect to it.
    peer_identity: Cell<Option<Sender>>,
    /// Sockets that have found its queue or its backlog full.
    turned_away: RefCell<Vec<Weak<End>>>,
    watchers: Watchers,
    timeouts: Timeouts,
    options: Cell<Options>,
}

enum State {
    Idle,
    Listening { backlog: usize, arrivals: VecDeque<UnixSocket> },
    Connected { peer: Weak<End>, name: Name },
}

/// Only the first two change anything, as on Linux.
#[derive(Clone, Copy)]
struct Options {
    passes_credentials: bool,
    send_bytes: usize,
    receive_bytes: usize,
    reuse_address: u32,
    keep_alive: u32,
    broadcast: u32,
    linger_seconds: u32,
}

impl End {
    fn peer(&self) -> Option<Rc<Self>> {
        match &*self.state.borrow() {
            State::Connected { peer, .. } => peer.upgrade(),
            _ => None,
        }
    }

    fn is_connected(&self) -> bool {
        matches!(*self.state.borrow(), State::Connected { .. })
    }

    fn is_listening(&self) -> bool {
        matches!(*self.state.borrow(), State::Listening { .. })
    }

    /// Notes that `other` is to be told when there may be room.
    fn turn_away(&self, other: &Rc<Self>) -> Result<()> {
        let (mut list, other) = (self.turned_away.borrow_mut(), Rc::downgrade(other));
        list.retain(|it| it.strong_count() > 0 && !it.ptr_eq(&other));
        list.try_reserve(1)?;
        list.push(other);
        Ok(())
    }

    fn call_back(&self) {
        let list = self.turned_away.take();
        list.iter().filter_map(Weak::upgrade).for_each(|it| it.watchers.notify(Events::WRITABLE));
    }
}

impl UnixSocket {
    pub fn new(kind: Kind, sandbox: SandboxId) -> Self {
        Self(Rc::new(End {
            kind,
            sandbox,
            name: RefCell::default(),
            binding: RefCell::default(),
            state: RefCell::new(State::Idle),
            queue: RefCell::default(),
            is_read_shut: Cell::new(false),
            is_write_shut: Cell::new(false),
            is_unaccepted: Cell::new(false),
            error: Cell::new(None),
            peer_identity: Cell::new(None),
            turned_away: RefCell::default(),
            watchers: Watchers::default(),
            timeouts: Timeouts::default(),
            options: Cell::new(Options {
                passes_credentials: false,
                send_bytes: DEFAULT_BYTES,
                receive_bytes: DEFAULT_BYTES,
                reuse_address: 0,
                keep_alive: 0,
                broadcast: 0,
                linger_seconds: LINGER_OFF,
            }),
        }))
    }

    pub fn peer_identity(&self) -> Option<Sender> {
        self.0.peer_identity.get()
    }

    /// `SO_PASSCRED`.
    pub fn passes_credentials(&self) -> bool {
        self.0.options.get().passes_credentials
    }

    pub fn set_passes_credentials(&self, passes_credentials: bool) {
        self.0.options.update(|options| Options { passes_credentials, ..options });
    }
}

impl Socket for UnixSocket {
    fn kind(&self) -> Kind {
        self.0.kind
    }

    fn timeouts(&self) -> &Timeouts {
        &self.0.timeouts
    }

    fn shutdown(&self, how: Shutdown) -> Result<()> {
        self.0.shut(how);
        Ok(())
    }

    fn local_address(&self) -> Result<Address> {
        Ok(Address::Unix(self.0.name.borrow().clone()))
    }

    fn peer_address(&self) -> Result<Address> {
        let State::Connected { peer, name } = &*self.0.state.borrow() else { return Err(ENOTCONN) };
        Ok(Address::Unix(peer.upgrade().map_or(name.clone(), |it| it.name.borrow().clone())))
    }

    fn take_error(&self) -> Option<Errno> {
        self.0.error.take()
    }

    fn unsent_bytes(&self) -> Result<usize> {
        Ok(self.0.peer().map_or(0, |peer| peer.queue.borrow().bytes()))
    }

    fn option(&self, option: SocketOption) -> Result<u32> {
        let options = self.0.options.get();
        Ok(match option {
            SocketOption::Listening => self.0.is_listening().into(),
            SocketOption::ReuseAddress => options.reuse_address,
            SocketOption::KeepAlive => options.keep_alive,
            SocketOption::Broadcast => options.broadcast,
            SocketOption::LingerSeconds => options.linger_seconds,
            SocketOption::SendBufferBytes => options.send_bytes as u32,
            SocketOption::ReceiveBufferBytes => options.receive_bytes as u32,
            _ => return Err(EOPNOTSUPP),
        })
    }

    fn set_option(&self, option: SocketOption, value: u32) -> Result<()> {
        let mut options = self.0.options.get();
        let bytes = (2 * value as usize).clamp(MIN_BYTES, MAX_BYTES);
        match option {
            SocketOption::ReuseAddress => options.reuse_address = value,
            SocketOption::KeepAlive => options.keep_alive = value,
            SocketOption::Broadcast => options.broadcast = value,
            SocketOption::LingerSeconds => options.linger_seconds = value,
            SocketOption::SendBufferBytes => options.send_bytes = bytes,
            SocketOption::ReceiveBufferBytes => options.receive_bytes = bytes,
            _ => return Err(ENOPROTOOPT),
        }
        self.0.options.set(options);
        self.0.watchers.notify(Events::WRITABLE.when(option == SocketOption::SendBufferBytes));
        Ok(())
    }
}

impl Object for UnixSocket {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        if room.is_empty() {
            return Ok(0);
        }
        Ok(self.receive(room, Receive::Consume)?.0.min(room.len()))
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        self.send(data, None, &mut Envelope::default())
    }

    fn readiness(&self) -> Events {
        let end = &self.0;
        let (is_read_shut, is_write_shut) = (end.is_read_shut.get(), end.is_write_shut.get());
        let by_state = match &*end.state.borrow() {
            State::Listening { arrivals, .. } => Events::READABLE.when(!arrivals.is_empty()),
            State::Idle => Events::WRITABLE | Events::HANG_UP.when(end.kind != Kind::Datagram),
            State::Connected { peer, .. } => Events::WRITABLE
                .when(is_write_shut || peer.upgrade().is_none_or(|peer| peer.has_room_for(end))),
        };
        by_state
            | Events::READABLE.when(!end.queue.borrow().is_empty())
            | (Events::READABLE | Events::READ_CLOSED).when(is_read_shut)
            | Events::HANG_UP.when(is_read_shut && is_write_shut)
            | Events::ERROR.when(end.error.get().is_some())
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.0.watchers)
    }

    fn readable_bytes(&self) -> Result<usize> {
        require(!self.0.is_listening(), EINVAL)?;
        let queue = self.0.queue.borrow();
        Ok(if self.0.kind == Kind::Datagram { queue.first_bytes() } else { queue.bytes() })
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat::anonymous(S_IFSOCK | 0o777, &*self.0))
    }

    fn socket(&self) -> Option<&dyn Socket> {
        Some(self)
    }
}
