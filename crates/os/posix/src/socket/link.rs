//! One of `net`'s sockets, as `posix` knows it: its readiness, and how to make it again.

use core::cell::Cell;

use gates::Fault;
use net::{Blueprint, NetError, Readiness};

use super::recovery::{self, MAX_CRASHES_PER_CALL, is_loss};
use crate::errno::Errno;
use crate::watch::{Events, Watchers};

type NetResult<T> = Result<T, NetError>;

pub struct Link {
    /// Its present handle, or else why `net` has not made it again since a restart.
    pub(super) socket: Cell<NetResult<net::Socket>>,
    pub blueprint: Cell<Blueprint>,
    pub readiness: Cell<Events>,
    pub watchers: Watchers,
}

pub(super) fn events_of(readiness: Readiness) -> Events {
    Events::from_bits_truncate(readiness.bits().into())
        | Events::READABLE.when(readiness.contains(Readiness::READABLE))
        | Events::WRITABLE.when(readiness.contains(Readiness::WRITABLE))
}

impl Link {
    /// A link with no socket yet.
    pub(super) fn new(blueprint: Blueprint) -> Self {
        Self {
            socket: Cell::new(Err(Fault::Crashed.into())),
            blueprint: Cell::new(blueprint),
            readiness: Cell::default(),
            watchers: Watchers::default(),
        }
    }

    /// Makes a call that may answer `WouldBlock`, as it does for as long as the socket is lost.
    /// It never sleeps.
    #[inline]
    pub fn attempt<T>(&self, mut call: impl FnMut(net::Socket) -> NetResult<T>) -> NetResult<T> {
        let mut crashes = 0;
        loop {
            let result = self.socket.get().or(Err(NetError::WouldBlock)).and_then(&mut call);
            match result {
                Err(error) if is_loss(error) && recovery::is_behind() => recovery::catch_up(),
                _ => return result,
            }
            crashes += 1;
            if crashes == MAX_CRASHES_PER_CALL {
                return result;
            }
        }
    }

    /// Makes a call that cannot answer `WouldBlock`. See [`recovery::patiently`], as it may sleep.
    pub fn insist<T>(&self, mut call: impl FnMut(net::Socket) -> NetResult<T>) -> NetResult<T> {
        recovery::patiently(|| call(self.socket.get()?))
    }

    /// Records what a call that has succeeded did to the socket.
    pub fn note(&self, change: impl FnOnce(&mut Blueprint)) {
        let mut blueprint = self.blueprint.get();
        change(&mut blueprint);
        self.blueprint.set(blueprint);
    }

    /// Records the readiness that a call has reported.
    #[inline]
    pub fn update(&self, readiness: Readiness) {
        self.announce(events_of(readiness), Events::empty());
    }

    #[inline]
    pub(super) fn announce(&self, readiness: Events, raised: Events) {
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
            self.note(|blueprint| blueprint.knows_of_reset |= error == NetError::ConnectionReset);
            self.ask();
        }
        error.into()
    }

    /// Asks `net` for the readiness. A socket that it denies, though nothing has been restarted,
    /// has failed for good.
    pub fn ask(&self) {
        match self.socket.get().map(net::readiness) {
            Ok(Ok(readiness)) => self.update(readiness),
            Ok(Err(_)) if !recovery::is_behind() => self.announce(Events::all(), Events::empty()),
            _ => self.readiness.set(Events::empty()),
        }
    }
}
