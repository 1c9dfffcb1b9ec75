//! Presents one packet, and somewhere to put replies, to smoltcp as a device.

use core::num::{NonZeroU16, NonZeroUsize};

use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium, PacketMeta};
use smoltcp::time::Instant;
use smoltcp::wire::ETHERNET_HEADER_LEN;
use spin::Mutex;

use crate::ip::{MAX_PACKET_BYTES, MTU_BYTES};

/// The longest IP packet that a large buffer has room for.
const LARGE_PACKET_BYTES: usize = MAX_PACKET_BYTES - ETHERNET_HEADER_LEN;

/// Where smoltcp's packets go.
pub(crate) trait Outlet {
    const MEDIUM: Medium;

    /// Whether a TCP segment may be longer than a wire takes.
    fn takes_large(&self) -> bool {
        false
    }

    /// Says how to cut the next packet's payload, if it is such a segment.
    fn cut_into(&mut self, _piece_bytes: Option<u16>) {}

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
        capabilities.segmentation.tcpv4 =
            NonZeroUsize::new(LARGE_PACKET_BYTES).filter(|_| self.outlet.takes_large());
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

    fn set_meta(&mut self, meta: PacketMeta) {
        self.0.cut_into(meta.segmentation_offload_size.map(NonZeroU16::get));
    }
}

/// Lets smoltcp write a packet that has nowhere to go.
#[cold]
pub(crate) fn discard<R>(bytes: usize, write: impl FnOnce(&mut [u8]) -> R) -> R {
    /// Too large for a stack, and needed just when the heap may be full.
    static ROOM: Mutex<[u8; MAX_PACKET_BYTES]> = Mutex::new([0; _]);
    write(&mut ROOM.lock()[..bytes])
}

/// An outlet that loses everything, for making an interface.
pub(crate) struct Nowhere {
    pub takes_large: bool,
}

impl Outlet for Nowhere {
    const MEDIUM: Medium = Medium::Ip;

    fn takes_large(&self) -> bool {
        self.takes_large
    }

    fn send<R>(&mut self, bytes: usize, write: impl FnOnce(&mut [u8]) -> R) -> R {
        discard(bytes, write)
    }
}
