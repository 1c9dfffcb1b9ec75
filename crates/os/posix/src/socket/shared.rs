//! Ports that several sockets hold through `SO_REUSEPORT`.
//!
//! They are all one socket of `net`'s, so whichever of them asks first gets a connection or a datagram.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use core::net::SocketAddrV4;

use gates::Handle;
use net::{Endpoint, Protocol, Role};

use super::link::Link;
use super::network;
use crate::global::Global;
use crate::sandbox::SandboxId;
use crate::watch::{Events, Observer};

/// Whose it is, whether it is TCP's, and the address.
type Key = (SandboxId, bool, SocketAddrV4);

static PORTS: Global<BTreeMap<Key, Weak<SharedPort>>> = Global::new(BTreeMap::new());

pub struct SharedPort {
    pub link: Rc<Link>,
    handle: Handle,
    key: Key,
}

impl SharedPort {
    /// Takes over a socket that has just been bound.
    pub fn new(sandbox: SandboxId, link: Rc<Link>, handle: Handle) -> Rc<Self> {
        let blueprint = link.blueprint.get();
        let key = (sandbox, blueprint.protocol == Protocol::Tcp, blueprint.bound.into());
        let port = Rc::new(Self { link, handle, key });
        PORTS.with(|ports| ports.insert(key, Rc::downgrade(&port)));
        port
    }

    pub fn find(sandbox: SandboxId, protocol: Protocol, local: Endpoint) -> Option<Rc<Self>> {
        let key = (sandbox, protocol == Protocol::Tcp, local.into());
        let port = PORTS.with(|ports| ports.get(&key)?.upgrade())?;
        (!matches!(port.link.blueprint.get().role, Role::Connected { .. })).then_some(port)
    }
}

impl Drop for SharedPort {
    fn drop(&mut self) {
        // Another socket has its place if this one had connected.
        PORTS.with(|ports| {
            if ports.get(&self.key).is_some_and(|port| port.strong_count() == 0) {
                ports.remove(&self.key);
            }
        });
        network::close(self.handle);
    }
}

/// A socket that joins a port may already be watched, so its own link passes the port's events on.
impl Observer for Link {
    fn notify(self: Rc<Self>, events: Events) {
        self.watchers.notify(events);
    }
}
