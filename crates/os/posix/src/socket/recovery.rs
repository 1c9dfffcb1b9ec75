//! Puts the application's sockets back after `net` has been restarted.
//!
//! Only the monitor's count of restarts starts a recovery, so `net` cannot bring one about by what
//! it answers. A lost socket is ready for nothing until it has been made again from its blueprint.

use alloc::collections::VecDeque;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use gates::Fault;
use net::{Blueprint, Endpoint, NetError, Protocol, Role};
use sched::{Bells, FOREVER};

use super::network::{self, Sockets};
use crate::layouts::NS_PER_MILLISECOND;
use crate::thread::Thread;
use crate::watch::Events;

/// A call is given up once `net` has crashed under it this often, as the call may be the cause.
pub const MAX_CRASHES_PER_CALL: usize = 4;
/// How long a call waits for `net` to run again. The monitor's longest pause is a second.
const PATIENCE_NS: u64 = 5000 * NS_PER_MILLISECOND;
/// How soon to ask again for a socket that `net` did not give.
const RETRY_NS: u64 = 250 * NS_PER_MILLISECOND;

/// How many closed connections are remembered, and for how long `net` may go on ending one.
const MAX_CLOSED: usize = 256;
const LINGER_NS: u64 = 120_000 * NS_PER_MILLISECOND;

const CRASHED: NetError = NetError::Fault(Fault::Crashed);

/// The monitor's count of restarts when the sockets were last checked.
static RESTARTS_SEEN: AtomicU64 = AtomicU64::new(0);
/// Whether the last recovery was cut short because `net` was not running.
static WAS_DOWN: AtomicBool = AtomicBool::new(false);
static RETRY_AT_NS: AtomicU64 = AtomicU64::new(FOREVER);

/// Whether a restart would explain `error`.
#[inline]
pub fn is_loss(error: NetError) -> bool {
    error == NetError::BadSocket || error == CRASHED
}

/// Whether something has been restarted since the sockets were last checked.
pub fn is_behind() -> bool {
    monitor::restarts_anywhere() != RESTARTS_SEEN.load(Relaxed)
}

/// When [`catch_up`] next has work, unless `Bells::RESTARTED` rings first.
pub fn deadline_ns() -> u64 {
    RETRY_AT_NS.load(Relaxed)
}

/// Finds the sockets that have been lost, and has `net` make them again if it is running.
pub fn catch_up() {
    let is_due = || deadline_ns() != FOREVER && deadline_ns() <= monitor::now_ns();
    if is_behind() || WAS_DOWN.load(Relaxed) || is_due() {
        network::with_sockets(recover);
    }
}

#[cold]
fn recover(sockets: &mut Sockets) {
    // The count is read first, so that a crash in the midst of this brings another recovery.
    let restarts = monitor::restarts_anywhere();
    if RESTARTS_SEEN.swap(restarts, Relaxed) != restarts {
        find_losses(sockets);
    }
    let now_ns = monitor::now_ns();
    let outcome = restore(sockets).and_then(|()| sockets.closed.report(now_ns, net::disown));
    WAS_DOWN.store(outcome == Err(CRASHED), Relaxed);
    RETRY_AT_NS.store(outcome.map_or(now_ns + RETRY_NS, |()| FOREVER), Relaxed);
}

/// Each handle is tried, since the restart may have been another compartment's, and a socket may
/// have been opened after it.
fn find_losses(sockets: &mut Sockets) {
    for (_, link) in sockets.links.iter() {
        match link.socket.get().map(net::readiness) {
            Ok(Ok(readiness)) => link.update(readiness),
            Ok(Err(error)) if is_loss(error) => {
                sockets.index.remove(link);
                link.socket.set(Err(CRASHED));
                link.readiness.set(Events::empty());
            }
            _ => {}
        }
    }
}

fn restore(sockets: &mut Sockets) -> Result<(), NetError> {
    let mut outcome = Ok(());
    for (_, link) in sockets.links.iter().filter(|(_, link)| link.socket.get().is_err()) {
        let restored = net::restore(link.blueprint.get())
            .and_then(|(socket, readiness)| sockets.index.attach(link, socket, readiness));
        match restored {
            Ok(()) => {}
            Err(CRASHED) => return restored,
            Err(error) => {
                link.socket.set(Err(error));
                outcome = restored;
            }
        }
    }
    outcome
}

/// Repeats `call` if a restart gets in its way, and sleeps through the pauses of a crash loop. So
/// the caller holds no borrow.
pub fn patiently<T>(mut call: impl FnMut() -> Result<T, NetError>) -> Result<T, NetError> {
    let (mut crashes, mut give_up_ns) = (0, None);
    loop {
        // Else a new socket could take the port of one that is lost.
        catch_up();
        let error = match call() {
            Err(error) if is_loss(error) => error,
            result => return result,
        };
        let now_ns = monitor::now_ns();
        let give_up_ns = *give_up_ns.get_or_insert(now_ns + PATIENCE_NS);
        if is_behind() {
            crashes += 1;
            if crashes == MAX_CRASHES_PER_CALL {
                return Err(error);
            }
        } else if error == CRASHED && now_ns < give_up_ns && monitor::restarts_anywhere() > 0 {
            // The end of a pause ends every wait. Before any restart, the answer was forged.
            Thread::current().inspect(|thread| thread.end_turn(now_ns));
            sched::wait(Bells::NONE, give_up_ns).or(Err(error))?;
            Thread::current().inspect(|thread| thread.come_back());
            network::expect_events();
        } else {
            return Err(error);
        }
    }
}

/// The connections closed last, whose peers may still be waiting for their bytes or their FIN.
pub struct Closed(VecDeque<(Endpoint, Endpoint, u64)>);

impl Closed {
    pub const EMPTY: Self = Self(VecDeque::new());

    pub fn add(&mut self, blueprint: Blueprint, now_ns: u64) {
        if let (Protocol::Tcp, Role::Connected { local, peer }) =
            (blueprint.protocol, blueprint.role)
        {
            if self.0.len() == MAX_CLOSED {
                self.0.pop_front();
            }
            if self.0.try_reserve(1).is_ok() {
                self.0.push_back((local, peer, now_ns));
            }
        }
    }

    /// Offers each to `disown`, and keeps those that it does not take.
    fn report(
        &mut self,
        now_ns: u64,
        mut disown: impl FnMut(Endpoint, Endpoint) -> Result<bool, NetError>,
    ) -> Result<(), NetError> {
        let mut outcome = Ok(());
        self.0.retain(|&(local, peer, closed_ns)| {
            if now_ns.saturating_sub(closed_ns) > LINGER_NS {
                return false;
            }
            let taken = outcome.and_then(|()| disown(local, peer));
            outcome = taken.map(drop);
            taken != Ok(true)
        });
        outcome
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;
    use core::net::Ipv4Addr;

    use super::*;

    fn connection(protocol: Protocol, port: u16) -> Blueprint {
        let peer = Endpoint::new(Ipv4Addr::new(10, 0, 0, 1), port);
        Blueprint::new(protocol).accepted(Endpoint::default(), peer)
    }

    fn ports(closed: &Closed) -> Vec<u16> {
        closed.0.iter().map(|(_, peer, _)| peer.port()).collect()
    }

    #[test]
    fn only_the_latest_tcp_connections_are_remembered() {
        let mut closed = Closed::EMPTY;
        (0..MAX_CLOSED as u16 + 2).for_each(|port| closed.add(connection(Protocol::Tcp, port), 0));
        closed.add(connection(Protocol::Udp, 1), 0);
        closed.add(Blueprint::new(Protocol::Tcp), 0);
        assert!(ports(&closed).into_iter().eq(2..MAX_CLOSED as u16 + 2));
    }

    #[test]
    fn a_connection_is_kept_until_it_is_disowned_or_too_old() {
        let mut closed = Closed::EMPTY;
        (0..5).for_each(|port| closed.add(connection(Protocol::Tcp, port), port.into()));
        let outcome = closed.report(LINGER_NS + 1, |_, peer| match peer.port() {
            1 => Ok(true),
            2 => Ok(false),
            3 => Err(CRASHED),
            port => panic!("{port} is too old, or comes after the crash"),
        });
        assert_eq!((outcome, ports(&closed)), (Err(CRASHED), [2, 3, 4].into()));
        assert_eq!(closed.report(LINGER_NS + 1, |_, _| Ok(true)), Ok(()));
        assert_eq!(ports(&closed), []);
    }
}
