//! The device behind `netdev`'s gates, with a batch kept on this side in each direction.

use gates::{Packet, Packets};
use smoltcp::wire::{ETHERNET_HEADER_LEN, IPV4_HEADER_LEN, TCP_HEADER_LEN};
use zerocopy::little_endian::U16;
use zerocopy::{Immutable, IntoBytes};

use crate::device::{Check, Device, Offloads};

/// Empty buffers to ask for when none is left. Most replies reuse their request's buffer instead.
const BLANKS_WANTED: usize = Packets::CAPACITY;

/// `struct virtio_net_hdr` (virtio 1.2, section 5.1.6).
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    flags: u8,
    gso_type: u8,
    headers_bytes: U16,
    piece_bytes: U16,
    checksum_start: U16,
    checksum_offset: U16,
    buffers: U16,
}

const NEEDS_CHECKSUM: u8 = 1;
const DATA_VALID: u8 = 2;
const GSO_TCPV4: u8 = 1;
const TCP_START: u16 = (ETHERNET_HEADER_LEN + IPV4_HEADER_LEN) as u16;
const TCP_CHECKSUM_OFFSET: u16 = 16;

pub(crate) struct Driver {
    present: bool,
    offloads: Offloads,
    /// Whether `netdev` may have frames. Asking costs a crossing and, on some platforms, a read.
    may_have_frames: bool,
    arrived: <Packets as IntoIterator>::IntoIter,
    blanks: Packets,
    spent: Packets,
    outgoing: Packets,
    /// The frame that the stack is filling, which joins `outgoing` before anything else is done.
    filling: Option<Packet>,
}

pub(crate) struct Frame(Packet);

impl AsMut<[u8]> for Frame {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0.frame_mut()
    }
}

impl Driver {
    pub fn new(present: bool) -> Self {
        Self {
            present,
            offloads: Offloads::default(),
            may_have_frames: present,
            arrived: Packets::new().into_iter(),
            blanks: Packets::new(),
            spent: Packets::new(),
            outgoing: Packets::new(),
            filling: None,
        }
    }

    /// For a device that has moved no frame yet.
    pub fn negotiate(&mut self) {
        self.offloads = self.present.then(netdev::offload).and_then(Result::ok).unwrap_or_default();
    }

    /// Notes that frames may have arrived.
    pub fn wake(&mut self) {
        self.may_have_frames = self.present;
    }

    /// Keeps a buffer for sending, or else for `netdev`. One that a stream has filled goes back, to
    /// be filled again while it is in the cache.
    fn recycle(&mut self, packet: Packet) {
        let (first, second) = match packet.len() > Packet::MAX_FRAME_BYTES {
            true => (&mut self.spent, &mut self.blanks),
            false => (&mut self.blanks, &mut self.spent),
        };
        // `spent` is emptied before each batch, so only a full heap can lose a buffer here.
        let _ = first.push(packet).or_else(|packet| second.push(packet));
    }

    fn start_frame(&mut self, bytes: usize, header: Header) -> Option<&mut [u8]> {
        self.has_room().then_some(())?;
        let mut packet = self.blanks.pop()?;
        packet.set_len(bytes);
        if packet.len() < bytes {
            self.recycle(packet);
            return None;
        }
        packet.header_mut().copy_from_slice(header.as_bytes());
        Some(self.filling.insert(packet).frame_mut())
    }

    fn finish_frame(&mut self) {
        if let Some(Err(packet)) = self.filling.take().map(|packet| self.outgoing.push(packet)) {
            self.recycle(packet);
        }
    }

    /// Hands over the outgoing frames. If `netdev` has crashed they are lost, as on a wire.
    fn send(&mut self, wants_blanks: bool) {
        let wanted = if wants_blanks && self.blanks.is_empty() { BLANKS_WANTED } else { 0 };
        let blanks = netdev::transmit(core::mem::take(&mut self.outgoing), wanted);
        if wanted > 0 {
            self.blanks = blanks.unwrap_or_default();
        }
    }
}

impl Device for Driver {
    type Frame = Frame;

    fn receive(&mut self) -> Option<(Frame, Check)> {
        if self.arrived.len() == 0 && self.may_have_frames {
            let frames = netdev::receive(core::mem::take(&mut self.spent)).unwrap_or_default();
            self.may_have_frames = frames.is_full();
            self.arrived = frames.into_iter();
        }
        let mut packet = self.arrived.next()?;
        let is_sound = packet.header_mut()[0] & (NEEDS_CHECKSUM | DATA_VALID) != 0;
        let check =
            if is_sound && self.offloads.checksums { Check::Needless } else { Check::Needed };
        Some((Frame(packet), check))
    }

    fn release(&mut self, frame: Frame) {
        self.recycle(frame.0);
    }

    fn has_room(&mut self) -> bool {
        self.finish_frame();
        if self.present && (self.blanks.is_empty() || self.outgoing.is_full()) {
            self.send(true);
        }
        !self.blanks.is_empty()
    }

    fn transmit(&mut self, bytes: usize) -> Option<&mut [u8]> {
        self.start_frame(bytes, Header::default())
    }

    fn offloads(&self) -> Offloads {
        self.offloads
    }

    fn transmit_segment(&mut self, bytes: usize, piece_bytes: Option<u16>) -> Option<&mut [u8]> {
        let mut header = Header {
            flags: NEEDS_CHECKSUM,
            checksum_start: TCP_START.into(),
            checksum_offset: TCP_CHECKSUM_OFFSET.into(),
            ..Header::default()
        };
        if let Some(piece_bytes) = piece_bytes {
            (header.gso_type, header.piece_bytes) = (GSO_TCPV4, piece_bytes.into());
            header.headers_bytes = (TCP_START + TCP_HEADER_LEN as u16).into();
        }
        self.start_frame(bytes, header)
    }

    fn flush(&mut self) {
        self.finish_frame();
        if !self.outgoing.is_empty() {
            self.send(false);
        }
    }

    fn has_unsent(&mut self) -> bool {
        self.filling.is_some()
            || !self.outgoing.is_empty()
            || (self.present && netdev::has_unsent() == Ok(true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sending_many_times_the_pool_loses_no_buffer() {
        let mut driver = Driver::new(true);
        for number in 0..5000 {
            assert_eq!(
                driver.transmit(60 + number % 1400).map(|frame| frame.len()),
                Some(60 + number % 1400)
            );
            if number % 100 == 0 {
                assert!(driver.has_unsent());
                driver.flush();
                assert!(!driver.has_unsent());
            }
        }
        assert!(driver.transmit(Packet::MAX_FRAME_BYTES + 1).is_none());
    }
}
