//! What an internet socket's sandbox lets it do.

use alloc::rc::Rc;
use core::net::Ipv4Addr;

use net::{Endpoint, Role};

use super::InetSocket;
use crate::errno::Result;
use crate::sandbox::Sandbox;
use crate::socket::Socket;

impl InetSocket {
    pub(super) fn set_zone(&self, zone: u32) -> Result<()> {
        self.link().insist(|socket| net::set_zone(socket, zone))?;
        self.link().note(|blueprint| blueprint.note_zone(zone));
        Ok(())
    }

    pub(super) fn may_listen(&self) -> bool {
        self.sandbox.network.may_listen(self.protocol, self.link().blueprint.get().bound.port())
    }

    pub(super) fn may_reach(&self, peer: Endpoint) -> bool {
        self.sandbox.network.may_connect(self.protocol, peer)
    }

    /// Hands a TCP connection with another machine over to `sandbox`, if it came from there or the
    /// sandbox could have made it. This socket must then be dropped.
    pub fn hand_over(&self, sandbox: &Rc<Sandbox>) -> Option<Self> {
        let Role::Connected { local, peer } = self.role() else { return None };
        let own = Ipv4Addr::from(net::configuration().ok()?.address);
        let is_remote =
            !peer.address().is_loopback() && ![own, local.address()].contains(&peer.address());
        let is_allowed = self.is_accepted || sandbox.network.may_connect(self.protocol, peer);
        if !(self.is_stream() && is_remote && is_allowed && self.peer_address().is_ok()) {
            return None;
        }
        self.set_zone(sandbox.zone()).ok()?;
        let mut heir = Self::around(self.own_link.clone(), self.handle.take()?, sandbox.clone());
        (heir.timeouts, heir.hints) = (self.timeouts.clone(), self.hints.clone());
        heir.corked_no_delay.set(self.corked_no_delay.get());
        heir.is_accepted = self.is_accepted;
        Some(heir)
    }
}
