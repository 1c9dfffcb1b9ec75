//! Gives a guest its network: the user's TAP device, or a private link behind a relay.

mod dhcp;
mod intercept;
mod namespace;
mod netlink;
mod subnet;
mod tap;
mod veth;

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use profile::{Address, Network, Platform, Protocol};

pub(crate) use self::intercept::Intercept;
pub use self::namespace::Namespace;
pub use self::subnet::Subnet;
pub use self::tap::open_tap;
use crate::error::{During, Error};
use crate::options::Options;
use crate::outbound::{Outbound, Policy, Setup, resolve_on_host};
use crate::relay::{Listener, Relay, Route};

pub(crate) const PRIVATE_TAP: &str = "caisson0";
const DNS_PORT: u16 = 53;

/// The guest's Ethernet address, as QEMU and xl take it.
pub(crate) fn ethernet_address() -> String {
    abi::boot::TAP_MAC.map(|byte| format!("{byte:02x}")).join(":")
}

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
    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(match self {
            Self::Tap(tap) => Self::Tap(tap.try_clone()?),
            Self::User { subnet, forwards } => {
                Self::User { subnet: *subnet, forwards: forwards.clone() }
            }
        })
    }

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
    /// With the guest's gateway, which leads to it.
    outbound: Option<(Outbound, Ipv4Addr)>,
}

impl Connection {
    pub(crate) fn new(options: &Options) -> Result<(Self, Option<Link>), Error> {
        let Some(network) = &options.network else { return Ok((Self::default(), None)) };
        if let Some(name) = &options.tap {
            return Ok((Self::default(), Some(Link::Tap(user_tap(name)?))));
        }
        let subnet = Subnet::of(network)?;
        let listeners = options.ports.iter().map(Listener::bind).collect::<Result<_, _>>()?;
        let mut connection = Self::default();
        let (route, link) = match private_link(subnet) {
            Ok((namespace, tap)) => {
                let serve = || dhcp::Server::start(&namespace, PRIVATE_TAP, subnet);
                let dhcp = (network.address == Address::Dhcp).then(serve).transpose();
                connection._dhcp = dhcp.during("serve DHCP")?;
                let intercept = Intercept::new(namespace.clone(), PRIVATE_TAP, &tap, subnet);
                match intercept
                    .and_then(|it| Outbound::start(way_out(options, network, subnet, it)))
                {
                    Ok(outbound) => connection.outbound = Some((outbound, subnet.host)),
                    // It would only have said what it refused.
                    Err(_) if options.allow.is_empty() => {}
                    Err(error) => return Err(error).during("open the way to `network.allow`"),
                }
                (Route::Namespace { namespace, guest: subnet.guest }, Link::Tap(tap))
            }
            Err(missing) => {
                let forwards = user_mode_forwards(options, &missing)?;
                (Route::UserMode(forwards.clone()), Link::User { subnet, forwards })
            }
        };
        connection.waiting = Some((listeners, route));
        Ok((connection, Some(link)))
    }

    /// `options`, with the launcher as the gateway and the name server where it can be those.
    pub(crate) fn complete(&self, options: &Options) -> Options {
        let mut options = options.clone();
        if let (Some(network), Some((_, gateway))) = (&mut options.network, &self.outbound) {
            network.gateway.get_or_insert(*gateway);
            network.dns.get_or_insert(*gateway);
        }
        options
    }

    /// Lets clients through.
    pub(crate) fn open(&mut self) -> io::Result<()> {
        if let Some((listeners, route)) = self.waiting.take_if(|(each, _)| !each.is_empty()) {
            self.relay = Some(Relay::start(listeners, route)?);
        }
        Ok(())
    }
}

fn way_out(options: &Options, network: &Network, subnet: Subnet, intercept: Intercept) -> Setup {
    let policy = Policy::new(&options.allow, subnet);
    let name_server = SocketAddrV4::new(network.dns.unwrap_or(subnet.host), DNS_PORT);
    let is_users = network.dns.is_some() && policy.permits(name_server, Protocol::Udp).is_some();
    let udp_ports = options.ports.iter().filter(|port| port.protocol == Protocol::Udp);
    Setup {
        intercept,
        policy,
        name_server: (!is_users).then_some(name_server),
        resolve: Arc::new(resolve_on_host),
        forwarded: udp_ports.map(|port| port.guest).collect(),
        serves_dhcp: network.address == Address::Dhcp,
        tell: Box::new(|text| crate::notice(format_args!("{text}"))),
    }
}

/// Refuses an `allow` that could not take effect.
pub(crate) fn check_allow(options: &Options) -> Result<(), Error> {
    let Some(network) = options.network.as_ref().filter(|_| !options.allow.is_empty()) else {
        return Ok(());
    };
    if options.tap.is_some() {
        return Err(Error::Usage(
            "`network.allow` cannot be enforced with `--tap`, as the launcher does not see that \
             device's traffic\nFilter it on the host, and add `--set 'network.allow=[]'`."
                .into(),
        ));
    }
    let policy = Policy::new(&options.allow, Subnet::of(network)?);
    match policy.entry_out_of_reach() {
        Some(entry) => Err(Error::Usage(format!(
            "the guest cannot reach \"{entry}\" in `network.allow`, as that address has another \
             meaning on its link"
        ))),
        None => Ok(()),
    }
}

/// Whether this machine can give a guest a private link, or else why not.
pub fn private_link_support() -> Result<(), String> {
    private_link(Subnet::DEFAULT).map(drop)
}

pub(crate) fn private_link(subnet: Subnet) -> Result<(Arc<Namespace>, OwnedFd), String> {
    let namespace = Namespace::create()
        .map_err(|error| format!("user and network namespaces are not allowed here: {error}"))?;
    let tap = namespace
        .create_tap(PRIVATE_TAP, subnet)
        .map_err(|error| format!("/dev/net/tun gives no TAP device: {error}"))?;
    Ok((namespace.into(), tap))
}

pub(crate) fn user_tap(name: &str) -> Result<OwnedFd, Error> {
    open_tap(name).during(format!("attach to the TAP device {name:?}"))
}

/// Picks ports for QEMU to listen on, if its own stack can stand in for a private link.
fn user_mode_forwards(options: &Options, missing: &str) -> Result<Vec<Forward>, Error> {
    let is_local_xen = options.platform == Platform::Xen && crate::uses_local_xen(options);
    if options.platform == Platform::Linux || is_local_xen {
        return Err(Error::Missing(format!(
            "the `{}` platform needs a TAP device for its network, and {missing}\n\
             Use `--platform qemu`, or make a device and give it with `--tap NAME --ip CIDR`.",
            options.platform
        )));
    }
    if !options.allow.is_empty() {
        return Err(Error::Missing(format!("`network.allow` needs a TAP device, and {missing}")));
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
