//! How Unix sockets are joined and parted.

use alloc::collections::VecDeque;
use alloc::rc::Rc;

use net::Shutdown;

use super::{End, Kind, Place, Sender, State, UnixSocket, flight};
use crate::errno::*;
use crate::sandbox::SandboxId;
use crate::watch::Events;

/// Linux's default for `net.core.somaxconn`.
const MAX_BACKLOG: u32 = 4096;

impl End {
    fn aim_at(&self, peer: &Rc<Self>) {
        let name = peer.name.borrow().clone();
        self.state.replace(State::Connected { peer: Rc::downgrade(peer), name });
    }

    /// Whether it takes datagrams from `sender`. A connected socket hears only its peer.
    pub(super) fn hears(&self, sender: &Rc<Self>) -> bool {
        !self.is_connected() || self.peer().is_some_and(|peer| Rc::ptr_eq(&peer, sender))
    }

    pub(super) fn shut(&self, how: Shutdown) {
        let (reading, writing) = (how != Shutdown::Write, how != Shutdown::Read);
        self.stop(reading, writing);
        if let Some(peer) = self.peer().filter(|_| self.kind != Kind::Datagram) {
            peer.stop(writing, reading);
        }
    }

    fn stop(&self, reading: bool, writing: bool) {
        self.is_read_shut.update(|is_shut| is_shut || reading);
        self.is_write_shut.update(|is_shut| is_shut || writing);
        self.watchers.notify(Events::all());
        self.call_back();
    }

    /// Throws away what has arrived, and the connections that have not been accepted.
    pub(super) fn purge(&self) {
        let arrivals = match &mut *self.state.borrow_mut() {
            State::Listening { arrivals, .. } => core::mem::take(arrivals),
            _ => VecDeque::new(),
        };
        flight::without_recursion(|| drop((arrivals, self.queue.take())));
        self.call_back();
    }
}

impl UnixSocket {
    /// Two sockets that are connected to each other, and were made by `maker`.
    pub fn pair(kind: Kind, sandbox: SandboxId, maker: Sender) -> [Self; 2] {
        let pair = [(); 2].map(|()| Self::new(kind, sandbox));
        for (own, other) in [(&pair[0].0, &pair[1].0), (&pair[1].0, &pair[0].0)] {
            own.aim_at(other);
            own.peer_identity.set(Some(maker));
        }
        pair
    }

    pub fn listen(&self, backlog: u32, listener: Sender) -> Result<()> {
        require(self.0.kind != Kind::Datagram, EOPNOTSUPP)?;
        require(self.0.binding.borrow().is_some(), EINVAL)?;
        let wanted = backlog.min(MAX_BACKLOG) as usize;
        match &mut *self.0.state.borrow_mut() {
            State::Connected { .. } => return Err(EINVAL),
            State::Listening { backlog, .. } => *backlog = wanted,
            idle => *idle = State::Listening { backlog: wanted, arrivals: VecDeque::new() },
        }
        self.0.peer_identity.set(Some(listener));
        self.0.call_back();
        Ok(())
    }

    pub fn accept(&self) -> Result<Self> {
        require(self.0.kind != Kind::Datagram, EOPNOTSUPP)?;
        let socket = match &mut *self.0.state.borrow_mut() {
            State::Listening { arrivals, .. } => arrivals.pop_front(),
            _ => return Err(EINVAL),
        };
        let socket = socket.ok_or(if self.0.is_read_shut.get() { EINVAL } else { EAGAIN })?;
        socket.0.is_unaccepted.set(false);
        self.0.call_back();
        Ok(socket)
    }

    /// Gives `EAGAIN` while the listener's backlog is full.
    pub fn connect(&self, place: &Place, caller: Sender) -> Result<()> {
        if self.passes_credentials() {
            self.bind_automatically()?;
        }
        let target = self.0.find(place)?;
        if self.0.kind != Kind::Datagram {
            return self.join(&target, caller);
        }
        require(target.hears(&self.0), EPERM)?;
        if self.0.peer().is_some_and(|old| !Rc::ptr_eq(&old, &target)) {
            self.0.purge();
        }
        self.0.aim_at(&target);
        self.0.call_back();
        Ok(())
    }

    /// Makes a datagram socket forget its peer, and what that has sent.
    pub fn disconnect(&self) {
        if matches!(self.0.state.replace(State::Idle), State::Connected { .. }) {
            self.0.purge();
        }
    }

    fn join(&self, listener: &End, caller: Sender) -> Result<()> {
        require(listener.is_listening() && !listener.is_read_shut.get(), ECONNREFUSED)?;
        require(!self.0.is_connected(), EISCONN)?;
        require(!self.0.is_listening(), EINVAL)?;
        require_headroom()?;
        let mut state = listener.state.borrow_mut();
        let State::Listening { backlog, arrivals } = &mut *state else { return Err(ECONNREFUSED) };
        if arrivals.len() > *backlog {
            return listener.turn_away(&self.0).and(Err(EAGAIN));
        }
        arrivals.try_reserve(1)?;
        let far = Self::new(self.0.kind, self.0.sandbox);
        far.0.name.replace(listener.name.borrow().clone());
        far.0.is_unaccepted.set(true);
        far.0.peer_identity.set(Some(caller));
        far.set_passes_credentials(listener.options.get().passes_credentials);
        far.0.aim_at(&self.0);
        self.0.aim_at(&far.0);
        self.0.peer_identity.set(listener.peer_identity.get());
        arrivals.push_back(far);
        drop(state);
        listener.watchers.notify(Events::READABLE);
        Ok(())
    }
}

impl Drop for UnixSocket {
    fn drop(&mut self) {
        let end = &self.0;
        end.binding.take();
        if let Some(peer) = end.peer().filter(|_| end.kind != Kind::Datagram) {
            if !end.queue.borrow().is_empty() || end.is_unaccepted.get() {
                peer.error.set(Some(ECONNRESET));
            }
            peer.stop(true, true);
        }
        end.purge();
        flight::collect_cycles();
    }
}
