//! The device behind `netdev`'s gates, with a batch kept on this side in each direction.

use gates::{Packet, Packets};

use crate::device::Device;

/// Empty buffers to ask for when none is left. Most replies reuse their request's buffer instead.
const BLANKS_WANTED: usize = Packets::CAPACITY;

pub(crate) struct Driver {
    present: bool,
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
            may_have_frames: present,
            arrived: Packets::new().into_iter(),
            blanks: Packets::new(),
            spent: Packets::new(),
            outgoing: Packets::new(),
            filling: None,
        }
    }

    /// Notes that frames may have arrived.
    pub fn wake(&mut self) {
        self.may_have_frames = self.present;
    }

    /// Keeps a buffer for sending, or else for `netdev`.
    fn recycle(&mut self, packet: Packet) {
        if let Err(packet) = self.blanks.push(packet) {
            // `spent` is emptied before each batch, so only a full heap can lose a buffer here.
            let _ = self.spent.push(packet);
        }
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

    fn receive(&mut self) -> Option<Frame> {
        if self.arrived.len() == 0 && self.may_have_frames {
            let frames = netdev::receive(core::mem::take(&mut self.spent)).unwrap_or_default();
            self.may_have_frames = frames.is_full();
            self.arrived = frames.into_iter();
        }
        self.arrived.next().map(Frame)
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
        (bytes <= Packet::MAX_FRAME_BYTES && self.has_room()).then_some(())?;
        let packet = self.filling.insert(self.blanks.pop()?);
        packet.set_len(bytes);
        Some(packet.frame_mut())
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
