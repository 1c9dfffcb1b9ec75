//! What `posix` knows of `net`'s sockets: the readiness of each, kept current by batches of events.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use gates::Sink;
use net::{Event, NetError, Readiness};
use sched::Bells;

use crate::errno::*;
use crate::global::Global;
use crate::layouts::NS_PER_MILLISECOND;
use crate::watch::{Events, Watchers};

const EVENTS_PER_BATCH: usize = 64;

/// Bounds on what a faulty `net` can make this side allocate, and on how long it can keep it busy.
const MAX_SOCKETS: usize = 1 << 20;
const MAX_BATCHES: usize = MAX_SOCKETS / EVENTS_PER_BATCH + 1;

/// How long an ending process waits for what it has sent to be acknowledged.
const FLUSH_NS: u64 = 2000 * NS_PER_MILLISECOND;

/// The open sockets, by their index in `net`.
static LINKS: Global<Vec<Option<Rc<Link>>>> = Global::new(Vec::new());

/// Whether `net`'s thread may have run since events were last taken.
static MAY_HAVE_EVENTS: AtomicBool = AtomicBool::new(false);

pub struct Link {
    pub socket: net::Socket,
    pub readiness: Cell<Events>,
    pub watchers: Watchers,
}

fn events_of(readiness: Readiness) -> Events {
    Events::from_bits_truncate(readiness.bits().into())
        | Events::READABLE.when(readiness.contains(Readiness::READABLE))
        | Events::WRITABLE.when(readiness.contains(Readiness::WRITABLE))
}

impl Link {
    /// Starts to follow a socket, or closes it if that is not possible.
    pub fn open(socket: net::Socket, readiness: Readiness) -> Result<Rc<Self>> {
        let readiness = Cell::new(events_of(readiness));
        let link = Rc::new(Self { socket, readiness, watchers: Watchers::default() });
        let registered = LINKS.with(|links| {
            let index = socket.index();
            require(index < MAX_SOCKETS, ENFILE)?;
            if index >= links.len() {
                links.try_reserve(index + 1 - links.len())?;
                links.resize(index + 1, None);
            }
            links[index] = Some(link.clone());
            Ok(())
        });
        registered.inspect_err(|_| link.close()).map(|()| link)
    }

    pub fn close(&self) {
        LINKS.with(|links| {
            links.get_mut(self.socket.index())?.take_if(|link| link.socket == self.socket)
        });
        // Either way the handle is gone, and `close` has nobody to tell.
        let _ = net::close(self.socket);
    }

    /// Records the readiness that a call has reported.
    #[inline]
    pub fn update(&self, readiness: Readiness) {
        self.announce(events_of(readiness), Events::empty());
    }

    #[inline]
    fn announce(&self, readiness: Events, raised: Events) {
        let raised = raised | (readiness - self.readiness.replace(readiness));
        if !raised.is_empty() {
            self.watchers.notify(raised);
        }
    }

    /// Records what a call's failure says of readiness. The call needed `wanted`.
    pub fn failed(&self, error: NetError, wanted: Events) -> Errno {
        if error == NetError::WouldBlock {
            self.readiness.update(|readiness| readiness - wanted);
        } else {
            self.ask();
        }
        error.into()
    }

    /// Asks `net` for the readiness. A socket that it no longer knows has failed for good.
    pub fn ask(&self) {
        self.announce(
            net::readiness(self.socket).map_or(Events::all(), events_of),
            Events::empty(),
        );
    }
}

/// Notes that other threads have run.
pub fn expect_events() {
    MAY_HAVE_EVENTS.store(true, Relaxed);
}

/// Brings every socket's readiness up to date, and tells its watchers.
#[inline]
pub fn refresh() {
    if MAY_HAVE_EVENTS.load(Relaxed) {
        MAY_HAVE_EVENTS.store(false, Relaxed);
        LINKS.with(|links| take_events(links));
    }
}

fn take_events(links: &[Option<Rc<Link>>]) {
    if links.is_empty() {
        return;
    }
    let mut batch = [Event::default(); EVENTS_PER_BATCH];
    for _ in 0..MAX_BATCHES {
        let mut sink = Sink::new(&mut batch);
        if net::take_events(&mut sink).is_err() {
            // Events may have been lost.
            links.iter().flatten().for_each(|link| link.ask());
            return;
        }
        let count = sink.len();
        for event in &batch[..count] {
            if let Some(Some(link)) = links.get(event.socket().index())
                && link.socket == event.socket()
            {
                link.announce(events_of(event.readiness()), events_of(event.raised()));
            }
        }
        if count < EVENTS_PER_BATCH {
            return;
        }
    }
}

/// Closes every socket, and gives `net` a moment to deliver what they still hold.
pub fn close_all_and_flush() {
    let links = LINKS.with(core::mem::take);
    if links.is_empty() {
        return;
    }
    links.iter().flatten().for_each(|link| link.close());
    let deadline_ns = monitor::now_ns().saturating_add(FLUSH_NS);
    while net::has_unsent() == Ok(true)
        && monitor::now_ns() < deadline_ns
        && sched::wait(Bells::NET_READY, deadline_ns).is_ok()
    {}
}

impl From<NetError> for Errno {
    fn from(error: NetError) -> Self {
        match error {
            NetError::WouldBlock => EAGAIN,
            NetError::Invalid => EINVAL,
            NetError::Unsupported => EOPNOTSUPP,
            NetError::Denied => EACCES,
            NetError::AddressInUse => EADDRINUSE,
            NetError::AddressNotAvailable => EADDRNOTAVAIL,
            NetError::NetworkUnreachable => ENETUNREACH,
            NetError::HostUnreachable => EHOSTUNREACH,
            NetError::AlreadyConnecting => EALREADY,
            NetError::AlreadyConnected => EISCONN,
            NetError::NotConnected => ENOTCONN,
            NetError::DestinationRequired => EDESTADDRREQ,
            NetError::ConnectionRefused => ECONNREFUSED,
            NetError::TimedOut => ETIMEDOUT,
            NetError::BrokenPipe => EPIPE,
            NetError::MessageTooLong => EMSGSIZE,
            NetError::TooManySockets => ENFILE,
            NetError::OutOfMemory => ENOBUFS,
            // The descriptor is good, so a socket that `net` does not know was lost in a crash.
            NetError::ConnectionReset | NetError::BadSocket | NetError::Fault(_) => ECONNRESET,
        }
    }
}
