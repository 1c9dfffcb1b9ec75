//! Gives a guest its network: the user's TAP device, or a private link behind a relay.

mod dhcp;
mod namespace;
mod netlink;
mod subnet;
mod tap;

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;

use profile::{Address, Platform, Protocol};

pub use self::namespace::Namespace;
pub use self::subnet::Subnet;
pub use self::tap::open_tap;
use crate::error::{During, Error};
use crate::options::Options;
use crate::relay::{Listener, Relay, Route};

const PRIVATE_TAP: &str = "caisson0";

/// The guest's end of its network.
pub(crate) enum Link {
    Tap(OwnedFd),
    /// QEMU's own stack, which needs no rights at all.
    User {
        subnet: Subnet,
        forwards: Vec<Forward>,
    },
}

impl Link {
    pub(crate) fn into_tap(self) -> Option<OwnedFd> {
        match self {
            Self::Tap(tap) => Some(tap),
            Self::User { .. } => None,
        }
    }
}

/// A TCP port on 127.0.0.1 by which QEMU's own stack reaches one of the guest's.
#[derive(Clone, Copy)]
pub(crate) struct Forward {
    pub host: u16,
    pub guest: u16,
}

/// The host's end of the guest's network.
#[derive(Default)]
pub(crate) struct Connection {
    /// Until the guest is ready, clients wait in the listeners' backlogs.
    waiting: Option<(Vec<Listener>, Route)>,
    relay: Option<Relay>,
    _dhcp: Option<dhcp::Server>,
}

impl Connection {
    pub(crate) fn new(options: &Options) -> Result<(Self, Option<Link>), Error> {
        let Some(network) = &options.network else { return Ok((Self::default(), None)) };
        if let Some(name) = &options.tap {
            return Ok((Self::default(), Some(Link::Tap(user_tap(name)?))));
        }
        let subnet = Subnet::of(network)?;
        let listeners = options.ports.iter().map(Listener::bind).collect::<Result<_, _>>()?;
        let (route, link, dhcp) = match private_link(subnet) {
            Ok((namespace, tap)) => {
                let serve = || dhcp::Server::start(&namespace, PRIVATE_TAP, subnet);
                let dhcp = (network.address == Address::Dhcp).then(serve).transpose();
                let route = Route::Namespace { namespace, guest: subnet.guest };
                (route, Link::Tap(tap), dhcp.during("serve DHCP")?)
            }
            Err(missing) => {
                let forwards = user_mode_forwards(options, &missing)?;
                (Route::UserMode(forwards.clone()), Link::User { subnet, forwards }, None)
            }
        };
        Ok((Self { waiting: Some((listeners, route)), relay: None, _dhcp: dhcp }, Some(link)))
    }

    /// Lets clients through.
    pub(crate) fn open(&mut self) -> io::Result<()> {
        if let Some((listeners, route)) = self.waiting.take_if(|(each, _)| !each.is_empty()) {
            self.relay = Some(Relay::start(listeners, route)?);
        }
        Ok(())
    }
}

/// Whether this machine can give a guest a private link, or else why not.
pub fn private_link_support() -> Result<(), String> {
    private_link(Subnet::DEFAULT).map(drop)
}

fn private_link(subnet: Subnet) -> Result<(Namespace, OwnedFd), String> {
    let namespace = Namespace::create()
        .map_err(|error| format!("user and network namespaces are not allowed here: {error}"))?;
    let tap = namespace
        .create_tap(PRIVATE_TAP, subnet)
        .map_err(|error| format!("/dev/net/tun gives no TAP device: {error}"))?;
    Ok((namespace, tap))
}

pub(crate) fn user_tap(name: &str) -> Result<OwnedFd, Error> {
    open_tap(name).during(format!("attach to the TAP device {name:?}"))
}

/// Picks ports for QEMU to listen on, if its own stack can stand in for a private link.
fn user_mode_forwards(options: &Options, missing: &str) -> Result<Vec<Forward>, Error> {
    if options.platform != Platform::Qemu {
        return Err(Error::Missing(format!(
            "the `{}` platform needs a TAP device for its network, and {missing}\n\
             Use `--platform qemu`, or make a device and give it with `--tap NAME --ip CIDR`.",
            options.platform
        )));
    }
    // Under `restrict=on`, QEMU drops every datagram that the guest sends, replies included.
    if let Some(port) = options.ports.iter().find(|port| port.protocol == Protocol::Udp) {
        return Err(Error::Missing(format!("forwarding {port} needs a TAP device, and {missing}")));
    }
    crate::notice(format_args!("using QEMU's slower user-mode network, as {missing}"));
    let guests: BTreeSet<_> = options.ports.iter().map(|port| port.guest).collect();
    let reserve = |guest| {
        let holder = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        Ok((Forward { host: holder.local_addr()?.port(), guest }, holder))
    };
    let reserved: io::Result<Vec<_>> = guests.into_iter().map(reserve).collect();
    Ok(reserved.during("find a free port")?.into_iter().map(|(forward, _)| forward).collect())
}
