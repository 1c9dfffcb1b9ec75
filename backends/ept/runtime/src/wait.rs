//! Waits for the other end of a channel: a short spin, then sleep, and never past its timeout.

use core::cell::Cell;

use gates::wire::Trampoline;
use monitor::peer;
use sched::Bells;

use crate::end::End;
use crate::protocol::Body;
use crate::{ENDPOINT, link, plan, serve};

/// Looks at a ring between two looks at anything else.
const LOOKS_PER_TURN: usize = 32;

/// Looks for a turn, with a pause after each miss: a reader that never rests keeps taking the cache
/// line from its writer.
#[inline(always)]
pub fn look_for<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    (0..LOOKS_PER_TURN).find_map(|_| {
        look().or_else(|| {
            core::hint::spin_loop();
            None
        })
    })
}

/// How often in a timeout a sleeper looks at the time. The watch counts a sleep as no longer than it
/// was meant to be, so a host that stops every VM for a while uses up only this share.
const WAKES_PER_TIMEOUT: u64 = 4;

/// The peer has gone, or has been given up on.
pub struct Lost;

/// A stretch of spinning. It starts at the first question, so that a short wait reads no clock.
#[derive(Default)]
pub struct Spin(Option<u64>);

impl Spin {
    pub fn is_over(&mut self) -> bool {
        let now_ns = monitor::now_ns();
        now_ns >= *self.0.get_or_insert(now_ns + plan().spin_ns)
    }
}

/// The waits of one call, or of one reply.
pub struct Waiter {
    pub end: End,
    /// The call has blocked, so other threads may run.
    pub yields: bool,
    began_ns: Cell<u64>,
    reprieved: Cell<bool>,
}

impl Waiter {
    #[inline(always)]
    pub fn new(end: End) -> Self {
        Self { end, yields: false, began_ns: peer::watch_ns().into(), reprieved: false.into() }
    }

    fn is_overdue(&self) -> bool {
        (1..=peer::watch_ns() - self.began_ns.get())
            .contains(&link(self.end.channel.link).timeout_ns)
    }

    fn check_live(&self) -> Result<(), Lost> {
        if !self.end.is_live() {
            self.end.abandon();
            return Err(Lost);
        }
        Ok(())
    }

    /// Fails once the peer has gone, or has taken longer than its `call-timeout`.
    pub fn check(&self) -> Result<(), Lost> {
        if self.end.is_live() && self.is_overdue() {
            peer::give_up(self.end.channel.link);
        }
        self.check_live()
    }

    /// For when this thread may have kept the peer waiting: if the time is up, it is given once more.
    fn reprieve(&self) {
        if self.is_overdue() && !self.reprieved.replace(true) {
            self.began_ns.set(peer::watch_ns());
        }
    }

    /// [`Self::check`] after a message that is not the last, and that may have lain there for long.
    pub fn check_sender(&self) -> Result<(), Lost> {
        self.reprieve();
        self.check()
    }

    #[inline(always)]
    pub fn send(&self, body: Body, thread: u16, data: &[u8]) -> Result<(), Lost> {
        if self.end.push(body, thread, data) {
            return Ok(());
        }
        self.linger(&mut move || self.end.push(body, thread, data)).inspect(|()| self.reprieve())
    }

    /// Returns as soon as `done` has said yes. It is asked only while the session lasts.
    #[inline(always)]
    pub fn until(&self, mut done: impl FnMut() -> bool) -> Result<(), Lost> {
        if look_for(|| done().then_some(())).is_some() { Ok(()) } else { self.linger(&mut done) }
    }

    #[inline(never)]
    fn linger(&self, done: &mut dyn FnMut() -> bool) -> Result<(), Lost> {
        let (end, rank) = (&self.end, self.end.channel.rank);
        let (mut spin, mut nudged) = (Spin::default(), false);
        let served = |any: bool| any.then(|| self.reprieve()).is_some();
        loop {
            self.check_live()?;
            if look_for(|| done().then_some(())).is_some() {
                return Ok(());
            }
            self.check()?;
            if !self.yields && (served(serve::tend(rank)) || !spin.is_over()) {
                continue;
            }
            // The thread that was watching at the other end may have blocked in a call since.
            if !core::mem::replace(&mut nudged, true) {
                end.notify();
            }
            if !self.yields && served(tend_neighbours(rank)) {
                continue;
            }
            self.check_live()?;
            end.look_away();
            if done() {
                return Ok(());
            }
            self.sleep();
            spin = Spin::default();
        }
    }

    fn sleep(&self) {
        let deadline_ns = match link(self.end.channel.link).timeout_ns {
            0 => u64::MAX,
            timeout_ns => monitor::now_ns() + timeout_ns.div_ceil(WAKES_PER_TIMEOUT),
        };
        if !self.yields || sched::wait(Bells::PEER, deadline_ns).is_err() {
            peer::wait(deadline_ns);
        }
    }
}

/// Has the other compartments of this VM serve what they may. Returns whether any did.
fn tend_neighbours(ceiling: u64) -> bool {
    ENDPOINT.neighbours.iter().any(|&trampoline| {
        // SAFETY: the build lists trampolines of this compartment's, to `serve::tend_for_neighbour`.
        unsafe { core::mem::transmute::<u64, Trampoline>(trampoline)(ceiling, 0, 0, 0, 0).0 != 0 }
    })
}
