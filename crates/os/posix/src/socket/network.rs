//! Every socket that `posix` has in `net`, with its readiness kept current by batches of events.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use gates::{Caller, Handle, Handles, Sink};
use net::{Blueprint, Event, NetError, Readiness};
use sched::Bells;

use super::link::{Link, events_of};
use super::recovery::{self, Closed};
use crate::errno::*;
use crate::global::Global;
use crate::layouts::NS_PER_MILLISECOND;

const EVENTS_PER_BATCH: usize = 64;

/// Bounds on what a faulty `net` can make this side allocate, and on how long it can keep it busy.
const MAX_SOCKETS: usize = 1 << 20;
const MAX_BATCHES: usize = MAX_SOCKETS / EVENTS_PER_BATCH + 1;

/// How long an ending process waits for what it has sent to be acknowledged.
const FLUSH_NS: u64 = 2000 * NS_PER_MILLISECOND;

static SOCKETS: Global<Sockets> = Global::new(Sockets {
    links: Handles::new(MAX_SOCKETS),
    index: Index(Vec::new()),
    closed: Closed::EMPTY,
});

/// Whether `net`'s thread may have run since events were last taken.
static MAY_HAVE_EVENTS: AtomicBool = AtomicBool::new(false);

pub(super) struct Sockets {
    /// All that are open, lost ones included.
    pub links: Handles<Rc<Link>>,
    pub index: Index,
    pub closed: Closed,
}

pub(super) fn with_sockets(action: impl FnOnce(&mut Sockets)) {
    SOCKETS.with(action);
}

/// Links by their sockets' indices in `net`, which a restart deals out afresh.
pub(super) struct Index(Vec<Option<Rc<Link>>>);

impl Index {
    /// Gives a link its socket, or closes the socket if that is not possible.
    pub fn attach(
        &mut self,
        link: &Rc<Link>,
        socket: net::Socket,
        readiness: Readiness,
    ) -> core::result::Result<(), NetError> {
        let index = socket.index();
        let missing = (index + 1).saturating_sub(self.0.len());
        if index >= MAX_SOCKETS || self.0.try_reserve(missing).is_err() {
            let _ = net::close(socket);
            return Err(NetError::OutOfMemory);
        }
        self.0.resize(self.0.len() + missing, None);
        self.0[index] = Some(link.clone());
        link.socket.set(Ok(socket));
        link.update(readiness);
        Ok(())
    }

    pub fn remove(&mut self, link: &Rc<Link>) {
        let slot = link.socket.get().ok().and_then(|socket| self.0.get_mut(socket.index()));
        slot.map(|slot| slot.take_if(|other| Rc::ptr_eq(other, link)));
    }
}

/// Starts to follow a socket, or closes it if that is not possible. The handle is for [`close`].
pub fn follow(
    socket: net::Socket,
    readiness: Readiness,
    blueprint: Blueprint,
) -> Result<(Rc<Link>, Handle)> {
    let link = Rc::new(Link::new(blueprint));
    SOCKETS.with(|sockets| {
        sockets.index.attach(&link, socket, readiness)?;
        match sockets.links.insert(Caller::local(), link.clone()) {
            Ok(handle) => Ok((link, handle)),
            Err(link) => {
                release(&mut sockets.index, &link);
                Err(ENOMEM)
            }
        }
    })
}

pub fn close(handle: Handle) {
    SOCKETS.with(|sockets| {
        if let Some(link) = sockets.links.remove(Caller::local(), handle) {
            release(&mut sockets.index, &link);
            sockets.closed.add(link.blueprint.get(), monitor::now_ns());
        }
    });
}

fn release(index: &mut Index, link: &Rc<Link>) {
    index.remove(link);
    // Either way the handle is gone, and `close` has nobody to tell.
    let _ = link.socket.get().and_then(net::close);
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
        SOCKETS.with(|sockets| take_events(&sockets.index.0));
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
                && link.socket.get() == Ok(event.socket())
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
    recovery::catch_up();
    let was_used = SOCKETS.with(|sockets| {
        let links = core::mem::replace(&mut sockets.links, Handles::new(0));
        links.iter().for_each(|(_, link)| release(&mut sockets.index, link));
        !sockets.index.0.is_empty()
    });
    let deadline_ns = monitor::now_ns().saturating_add(FLUSH_NS);
    while was_used
        && net::has_unsent() == Ok(true)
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
