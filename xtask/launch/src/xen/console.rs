//! The launcher's end of a console that is in frames, as [`abi::xen`] describes them.

use std::io;
use std::os::unix::net::UnixStream;

use abi::xen::{Frame, HEADER_BYTES};
use rustix::net::{SendFlags, send};

/// The most that [`send_frame`] takes. A socket takes this much whole or not at all, so frames from
/// two threads never mix.
pub(super) const MAX_SENT_BYTES: usize = 2048;

/// Never waits: the stream has room for a whole window, unless the guest has stopped reading.
pub(super) fn send_frame(console: &UnixStream, frame: Frame, payload: &[u8]) -> io::Result<()> {
    let bytes = [&frame.header(payload.len() as u16), payload].concat();
    Ok(send(console, &bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).map(drop)?)
}

/// Finds one life's frames in a stream that may start with the remains of an earlier life's.
pub(super) struct Decoder {
    /// What dom0 writes before the first frame, until it has been seen.
    marker: Option<Vec<u8>>,
    bytes: Vec<u8>,
    used_bytes: usize,
}

impl Decoder {
    pub fn new(marker: &str) -> Self {
        Self { marker: Some(marker.into()), bytes: Vec::new(), used_bytes: 0 }
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.used_bytes));
        self.bytes.extend_from_slice(bytes);
        let Some(marker) = &self.marker else { return };
        match self.bytes.windows(marker.len()).position(|window| window == marker) {
            Some(start) => (self.used_bytes, self.marker) = (start + marker.len(), None),
            None => self.used_bytes = self.bytes.len().saturating_sub(marker.len()),
        }
    }

    /// The next whole frame. Its kind is `None` if there is no such kind.
    pub fn next(&mut self) -> Option<(Option<Frame>, &[u8])> {
        let rest = self.marker.is_none().then(|| &self.bytes[self.used_bytes..])?;
        let (&[kind, low, high], rest) = rest.split_first_chunk::<HEADER_BYTES>()?;
        let payload = rest.get(..u16::from_le_bytes([low, high]).into())?;
        self.used_bytes += HEADER_BYTES + payload.len();
        Some((Frame::from_number(kind.into()), payload))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_begin_at_the_marker_however_the_stream_is_cut() {
        let stream = b"\x03\x09\x00status=0\0tokto\x01\xfftoken\x01\x05\x00token\x63\x00\x00\x04\x00\x00\x02\x09";
        for chunk_bytes in [1, 4, stream.len()] {
            let (mut decoder, mut frames) = (Decoder::new("token"), Vec::new());
            for chunk in stream.chunks(chunk_bytes) {
                decoder.extend(chunk);
                while let Some((kind, payload)) = decoder.next() {
                    frames.push((kind, payload.to_vec()));
                }
            }
            let expected = [
                (Some(Frame::Output), b"token".to_vec()),
                (None, vec![]),
                (Some(Frame::Halt), vec![]),
            ];
            assert_eq!(frames, expected);
        }
    }
}
