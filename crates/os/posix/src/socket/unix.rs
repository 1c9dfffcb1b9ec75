//! Unix stream sockets that find each other by name.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};

use net::{Endpoint, Receive, Shutdown, SocketOption};

use super::{Address, PairedSocket, Socket, Timeouts};
use crate::errno::*;
use crate::file::{Node, Object};
use crate::global::Global;
use crate::layouts::Stat;
use crate::watch::{Events, Watchers};

/// Linux's default for `net.core.somaxconn`.
const MAX_BACKLOG: u32 = 4096;

static STATIONS: Global<BTreeMap<Place, Weak<Station>>> = Global::new(BTreeMap::new());

/// The bytes of `sun_path`, which are none for a socket with no name.
pub type Name = Rc<[u8]>;

/// What a name leads to. A file is followed through renames and links, as on Linux.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    File { device: u64, inode: u64 },
    Abstract(Name),
}

impl Place {
    pub fn of(file: &Node) -> Result<Self> {
        file.status().map(|Stat { device, inode, .. }| Self::File { device, inode })
    }
}

/// A bound socket, as those that connect to it see it.
struct Station {
    name: Name,
    place: Place,
    /// Held open so that no other file gets its inode.
    _file: Option<Node>,
    /// `None` until it listens.
    backlog: Cell<Option<usize>>,
    arrivals: RefCell<VecDeque<UnixSocket>>,
    watchers: Rc<Watchers>,
    /// Sockets that have found the backlog full.
    turned_away: RefCell<Vec<Weak<Watchers>>>,
}

impl Station {
    fn turn_away(&self, watchers: Weak<Watchers>) -> Result<()> {
        let mut list = self.turned_away.borrow_mut();
        list.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&watchers));
        list.try_reserve(1)?;
        list.push(watchers);
        Err(EAGAIN)
    }

    fn call_back(&self) {
        let list = self.turned_away.take();
        list.iter().filter_map(Weak::upgrade).for_each(|it| it.notify(Events::WRITABLE));
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        STATIONS.with(|stations| stations.remove(&self.place));
        self.call_back();
    }
}

pub struct UnixSocket {
    end: PairedSocket,
    /// The other end, until `connect` hands it to a listener.
    far_end: RefCell<Option<PairedSocket>>,
    station: OnceCell<Rc<Station>>,
    own_name: RefCell<Name>,
    peer_name: RefCell<Name>,
}

impl Default for UnixSocket {
    fn default() -> Self {
        let [end, far_end] = PairedSocket::pair();
        Self::new(end, Some(far_end), Name::default(), Name::default())
    }
}

impl UnixSocket {
    fn new(end: PairedSocket, far_end: Option<PairedSocket>, own: Name, peer: Name) -> Self {
        let (own_name, peer_name) = (own.into(), peer.into());
        Self { end, far_end: far_end.into(), station: OnceCell::new(), own_name, peer_name }
    }

    fn is_connected(&self) -> bool {
        self.far_end.borrow().is_none()
    }

    fn connected(&self) -> Result<&PairedSocket> {
        require(self.is_connected(), ENOTCONN).map(|()| &self.end)
    }

    fn listener(&self) -> Option<&Station> {
        self.station.get().map(Rc::as_ref).filter(|station| station.backlog.get().is_some())
    }

    /// Takes `name`. `create` makes its file, unless the name is an abstract one.
    pub fn bind(&self, name: Name, create: impl FnOnce() -> Result<Node>) -> Result<()> {
        require(self.own_name.borrow().is_empty(), EINVAL)?;
        require_headroom()?;
        let file = (!name.starts_with(&[0])).then(create).transpose()?;
        let place = file.as_ref().map_or(Ok(Place::Abstract(name.clone())), Place::of)?;
        require(STATIONS.with(|stations| !stations.contains_key(&place)), EADDRINUSE)?;
        let station = self.station.get_or_init(|| {
            Rc::new(Station {
                name: name.clone(),
                place: place.clone(),
                _file: file,
                backlog: Cell::new(None),
                arrivals: RefCell::default(),
                watchers: self.end.shared_watchers(),
                turned_away: RefCell::default(),
            })
        });
        STATIONS.with(|stations| stations.insert(place, Rc::downgrade(station)));
        self.own_name.replace(name);
        Ok(())
    }

    pub fn listen(&self, backlog: u32) -> Result<()> {
        let station = self.station.get().filter(|_| !self.is_connected()).ok_or(EINVAL)?;
        station.backlog.set(Some(backlog.min(MAX_BACKLOG) as usize));
        station.call_back();
        Ok(())
    }

    pub fn accept(&self) -> Result<Self> {
        let station = self.listener().ok_or(EINVAL)?;
        let socket = station.arrivals.borrow_mut().pop_front().ok_or(EAGAIN)?;
        station.call_back();
        Ok(socket)
    }

    /// Gives `EAGAIN` while the listener's backlog is full.
    pub fn connect(&self, place: &Place) -> Result<()> {
        let station = STATIONS.with(|stations| stations.get(place).and_then(Weak::upgrade));
        let station = station.ok_or(ECONNREFUSED)?;
        let backlog = station.backlog.get().ok_or(ECONNREFUSED)?;
        require(!self.is_connected(), EISCONN)?;
        require(self.listener().is_none(), EINVAL)?;
        if station.arrivals.borrow().len() > backlog {
            return station.turn_away(Rc::downgrade(&self.end.shared_watchers()));
        }
        station.arrivals.borrow_mut().try_reserve(1)?;
        let far_end = self.far_end.take().ok_or(EISCONN)?;
        let arrival =
            Self::new(far_end, None, station.name.clone(), self.own_name.borrow().clone());
        station.arrivals.borrow_mut().push_back(arrival);
        self.peer_name.replace(station.name.clone());
        station.watchers.notify(Events::READABLE);
        Ok(())
    }
}

impl Socket for UnixSocket {
    fn is_stream(&self) -> bool {
        true
    }

    fn timeouts(&self) -> &Timeouts {
        self.end.timeouts()
    }

    fn receive(&self, room: &mut [u8], mode: Receive) -> Result<(usize, Option<Endpoint>)> {
        self.connected().or(Err(EINVAL))?.receive(room, mode)
    }

    fn send(&self, data: &[u8], peer: Option<Endpoint>) -> Result<usize> {
        self.connected()?.send(data, peer)
    }

    fn shutdown(&self, how: Shutdown) -> Result<()> {
        self.end.shutdown(how)
    }

    fn local_address(&self) -> Result<Address> {
        Ok(Address::Unix(self.own_name.borrow().clone()))
    }

    fn peer_address(&self) -> Result<Address> {
        self.connected().map(|_| Address::Unix(self.peer_name.borrow().clone()))
    }

    fn option(&self, option: SocketOption) -> Result<u32> {
        if option == SocketOption::Listening {
            return Ok(self.listener().is_some().into());
        }
        self.end.option(option)
    }

    fn set_option(&self, option: SocketOption, value: u32) -> Result<()> {
        self.end.set_option(option, value)
    }
}

impl Object for UnixSocket {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        Ok(self.receive(room, Receive::Consume)?.0)
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        self.send(data, None)
    }

    fn readiness(&self) -> Events {
        match self.listener() {
            Some(station) => Events::READABLE.when(!station.arrivals.borrow().is_empty()),
            None => self.end.readiness() | Events::HANG_UP.when(!self.is_connected()),
        }
    }

    fn watchers(&self) -> Option<&Watchers> {
        self.end.watchers()
    }

    fn readable_bytes(&self) -> Result<usize> {
        self.end.readable_bytes()
    }

    fn status(&self) -> Result<Stat> {
        self.end.status()
    }

    fn socket(&self) -> Option<&dyn Socket> {
        Some(self)
    }
}
