//! Reads the launcher's frames, a byte at a time.

use abi::xen::{Frame, HEADER_BYTES};

#[derive(Debug, PartialEq, Eq)]
pub enum Item {
    Input(u8),
    InputEnd,
    Taken(u32),
    Terminate,
}

#[derive(Default)]
pub struct Decoder {
    header: [u8; HEADER_BYTES],
    /// How much of the frame has come, its header included.
    position: usize,
    /// The last four bytes, as a number whose low byte came first.
    number: u32,
}

impl Decoder {
    /// A frame of an unknown kind is passed over.
    pub fn take(&mut self, byte: u8) -> Option<Item> {
        if let Some(slot) = self.header.get_mut(self.position) {
            *slot = byte;
        }
        self.position += 1;
        self.number = self.number >> 8 | u32::from(byte) << 24;
        let [kind, length @ ..] = self.header;
        let payload_bytes = self.position.checked_sub(HEADER_BYTES)?;
        let is_last = payload_bytes == usize::from(u16::from_le_bytes(length));
        if is_last {
            self.position = 0;
        }
        match (Frame::from_number(kind.into())?, payload_bytes, is_last) {
            (Frame::Input, 1.., _) => Some(Item::Input(byte)),
            (Frame::InputEnd, _, true) => Some(Item::InputEnd),
            (Frame::Taken, 4, true) => Some(Item::Taken(self.number)),
            (Frame::Terminate, _, true) => Some(Item::Terminate),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_that_looks_like_a_frame_stays_input() {
        let stream =
            [6, 3, 0, 8, 0, 0, 99, 1, 0, 8, 6, 0, 0, 5, 4, 0, 1, 2, 0, 0, 7, 0, 0, 8, 0, 0];
        let mut decoder = Decoder::default();
        let input = [8, 0, 0].map(Item::Input).into_iter();
        let expected = input.chain([Item::Taken(0x201), Item::InputEnd, Item::Terminate]);
        assert!(stream.into_iter().filter_map(|byte| decoder.take(byte)).eq(expected));
    }
}
