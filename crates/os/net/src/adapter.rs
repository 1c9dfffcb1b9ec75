//! Presents one packet, and somewhere to put replies, to smoltcp as a device.

use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::ETHERNET_HEADER_LEN;

use crate::ip::MTU_BYTES;

/// Where smoltcp's packets go.
pub(crate) trait Outlet {
    const MEDIUM: Medium;

    /// Has `write` fill a packet, and sends it if it can.
    fn send<R>(&mut self, bytes: usize, write: impl FnOnce(&mut [u8]) -> R) -> R;
}

pub(crate) struct Adapter<'a, O> {
    pub incoming: Option<&'a [u8]>,
    pub outlet: O,
}

pub(crate) struct Incoming<'a>(&'a [u8]);

pub(crate) struct Outgoing<'a, O>(&'a mut O);

impl<O: Outlet> phy::Device for Adapter<'_, O> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a, O>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Outgoing<'_, O>)> {
        Some((Incoming(self.incoming.take()?), Outgoing(&mut self.outlet)))
    }

    // Never refuses: smoltcp forgets a fast retransmission, and its timer, if the device is full.
    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_, O>> {
        Some(Outgoing(&mut self.outlet))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = O::MEDIUM;
        capabilities.max_transmission_unit = match O::MEDIUM {
            Medium::Ethernet => ETHERNET_HEADER_LEN + MTU_BYTES,
            Medium::Ip => MTU_BYTES,
        };
        // The stack has verified these before it chooses a socket.
        capabilities.checksum.ipv4 = Checksum::Tx;
        // It also fills in this one, on a segment's way out.
        capabilities.checksum.tcp = Checksum::None;
        capabilities
    }
}

impl phy::RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<O: Outlet> phy::TxToken for Outgoing<'_, O> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, bytes: usize, write: F) -> R {
        self.0.send(bytes, write)
    }
}

/// Lets smoltcp write a packet that has nowhere to go.
#[cold]
pub(crate) fn discard<R>(bytes: usize, write: impl FnOnce(&mut [u8]) -> R) -> R {
    write(&mut [0; ETHERNET_HEADER_LEN + MTU_BYTES][..bytes])
}

/// An outlet that loses everything, for making an interface.
pub(crate) struct Nowhere;

impl Outlet for Nowhere {
    const MEDIUM: Medium = Medium::Ip;

    fn send<R>(&mut self, bytes: usize, write: impl FnOnce(&mut [u8]) -> R) -> R {
        discard(bytes, write)
    }
}
