//! The application's side of a read or write: one buffer, or an array of `iovec`s.

use alloc::vec::Vec;

use linux_raw_sys::general::UIO_MAXIOV;

use super::{AddressSpace, Pointer};
use crate::errno::{EFAULT, EINVAL, Result, require};
use crate::layouts::IoVector;

/// The most that is offered to a file at once. It is more than any datagram, so none is split.
pub const CHUNK_BYTES: usize = 128 << 10;

/// The most that one call transfers, as on Linux.
pub const MAX_TRANSFER_BYTES: usize = 0x7fff_f000;

/// A position in the buffers. The array is read as it is needed, so this takes no memory.
#[derive(Clone, Copy)]
pub struct Buffers {
    segment: Pointer<u8>,
    segment_bytes: usize,
    vectors: Pointer<IoVector>,
    vector_count: usize,
    remaining_bytes: usize,
}

impl Buffers {
    pub fn single(segment: Pointer<u8>, bytes: usize) -> Self {
        Self {
            segment,
            segment_bytes: bytes,
            vectors: Pointer::new(0),
            vector_count: 0,
            remaining_bytes: bytes.min(MAX_TRANSFER_BYTES),
        }
    }

    pub fn vectors(space: &AddressSpace, vectors: Pointer<IoVector>, count: usize) -> Result<Self> {
        require(count <= UIO_MAXIOV as usize, EINVAL)?;
        let mut total = 0usize;
        for index in 0..count {
            let bytes = space.read(vectors.at(index))?.bytes;
            require(bytes <= i64::MAX as u64, EINVAL)?;
            total = total.saturating_add(bytes as usize);
        }
        let empty = Self::single(Pointer::new(0), 0);
        Ok(Self {
            vectors,
            vector_count: count,
            remaining_bytes: total.min(MAX_TRANSFER_BYTES),
            ..empty
        })
    }

    pub fn remaining_bytes(&self) -> usize {
        self.remaining_bytes
    }

    /// Forgets all but the next chunk.
    pub fn keep_one_chunk(&mut self) {
        self.remaining_bytes = self.chunk_bytes();
    }

    /// How many bytes the next [`Self::drain`] or [`Self::fill`] offers.
    pub fn chunk_bytes(&self) -> usize {
        self.remaining_bytes.min(CHUNK_BYTES)
    }

    /// Shows the next chunk to `take`, and moves past as much as it says that it took.
    #[inline]
    pub fn drain(
        &mut self,
        space: &mut AddressSpace,
        take: impl FnOnce(&[u8]) -> Result<usize>,
    ) -> Result<usize> {
        let chunk_bytes = self.chunk_bytes();
        self.load_segment(space)?;
        let taken = if chunk_bytes <= self.segment_bytes {
            take(space.bytes(self.segment, chunk_bytes)?)?
        } else {
            with_staging(space, chunk_bytes, |space, staging| {
                self.clone().walk(space, chunk_bytes, |space, piece, offset, bytes| {
                    staging[offset..][..bytes].copy_from_slice(space.bytes(piece, bytes)?);
                    Ok(())
                })?;
                take(staging)
            })?
        };
        let taken = taken.min(chunk_bytes);
        self.walk(space, taken, |_, _, _, _| Ok(()))?;
        Ok(taken)
    }

    /// Lends the next chunk to `give`, and moves past as much as it says that it wrote.
    #[inline]
    pub fn fill(
        &mut self,
        space: &mut AddressSpace,
        give: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        let chunk_bytes = self.chunk_bytes();
        self.load_segment(space)?;
        if chunk_bytes <= self.segment_bytes {
            let given = give(space.bytes_mut(self.segment, chunk_bytes)?)?.min(chunk_bytes);
            self.walk(space, given, |_, _, _, _| Ok(()))?;
            return Ok(given);
        }
        // A bad buffer has to be found before any data is taken from the file.
        self.clone().walk(space, chunk_bytes, |space, piece, _, bytes| {
            space.bytes_mut(piece, bytes).map(drop)
        })?;
        with_staging(space, chunk_bytes, |space, staging| {
            let given = give(staging)?.min(chunk_bytes);
            self.walk(space, given, |space, piece, offset, bytes| {
                space.write_bytes(piece, &staging[offset..][..bytes])
            })?;
            Ok(given)
        })
    }

    /// Fills `room` from the buffers, which have at least that much left.
    pub fn take_exactly(&mut self, space: &mut AddressSpace, room: &mut [u8]) -> Result<()> {
        self.walk(space, room.len(), |space, piece, offset, bytes| {
            room[offset..][..bytes].copy_from_slice(space.bytes(piece, bytes)?);
            Ok(())
        })
    }

    /// Puts `data` in the buffers, which have at least that much left.
    pub fn give_exactly(&mut self, space: &mut AddressSpace, data: &[u8]) -> Result<()> {
        self.walk(space, data.len(), |space, piece, offset, bytes| {
            space.write_bytes(piece, &data[offset..][..bytes])
        })
    }

    /// Moves to the next segment that is not empty, if any bytes remain.
    #[inline]
    fn load_segment(&mut self, space: &AddressSpace) -> Result<()> {
        while self.segment_bytes == 0 && self.remaining_bytes > 0 {
            // The array runs out only if the application has changed it during the call.
            self.vector_count = self.vector_count.checked_sub(1).ok_or(EFAULT)?;
            let vector = space.read(self.vectors)?;
            self.vectors = self.vectors.at(1);
            self.segment = Pointer::new(vector.address);
            self.segment_bytes = vector.bytes as usize;
        }
        Ok(())
    }

    /// Moves past `total` bytes, showing `visit` each piece with its offset and length.
    #[inline]
    fn walk(
        &mut self,
        space: &mut AddressSpace,
        total: usize,
        mut visit: impl FnMut(&mut AddressSpace, Pointer<u8>, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let mut offset = 0;
        while offset < total {
            self.load_segment(space)?;
            let bytes = self.segment_bytes.min(total - offset);
            visit(space, self.segment, offset, bytes)?;
            self.segment = self.segment.at(bytes);
            self.segment_bytes -= bytes;
            self.remaining_bytes -= bytes;
            offset += bytes;
        }
        Ok(())
    }
}

/// Lends a buffer that is kept between calls. It holds only what this process has put in it.
pub fn with_staging<T>(
    space: &mut AddressSpace,
    bytes: usize,
    action: impl FnOnce(&mut AddressSpace, &mut [u8]) -> Result<T>,
) -> Result<T> {
    let mut staging: Vec<u8> = core::mem::take(&mut space.staging);
    if staging.len() < bytes {
        staging.try_reserve(bytes - staging.len())?;
        staging.resize(bytes, 0);
    }
    let result = action(space, &mut staging[..bytes]);
    space.staging = staging;
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::testing::space_with;

    /// Sixteen letters, followed by an array that picks these offsets and lengths of them.
    fn scattered(pieces: &[(u64, u64)]) -> (AddressSpace, Pointer<u8>, Result<Buffers>) {
        let mut bytes = [0; 128];
        bytes[..16].copy_from_slice(b"abcdefghijklmnop");
        let (mut space, base) = space_with(&bytes);
        let array = base.at(16).cast();
        for (index, &(offset, bytes)) in pieces.iter().enumerate() {
            let vector = IoVector { address: base.address() + offset, bytes };
            space.write(array.at(index), &vector).unwrap();
        }
        let buffers = Buffers::vectors(&space, array, pieces.len());
        (space, base, buffers)
    }

    #[test]
    fn pieces_are_gathered_into_one_offer_and_a_short_write_resumes() {
        let (mut space, _, buffers) = scattered(&[(8, 2), (0, 0), (0, 3)]);
        let mut buffers = buffers.unwrap();
        for (expected, taken) in [(&b"ijabc"[..], 3), (b"bc", 2)] {
            let result = buffers.drain(&mut space, |offer| {
                assert_eq!(offer, expected);
                Ok(taken)
            });
            assert_eq!(result, Ok(taken));
        }
        assert_eq!(buffers.remaining_bytes(), 0);
    }

    #[test]
    fn a_read_is_scattered() {
        let (mut space, base, buffers) = scattered(&[(4, 2), (0, 3)]);
        let result = buffers.unwrap().fill(&mut space, |room| {
            room[..3].copy_from_slice(b"123");
            Ok(3)
        });
        assert_eq!(result, Ok(3));
        assert_eq!(space.bytes(base, 6), Ok(&b"3bcd12"[..]));
    }

    #[test]
    fn a_bad_piece_is_found_before_the_file_is_read() {
        let (mut space, _, buffers) = scattered(&[(0, 2), (4096, 2)]);
        assert_eq!(buffers.unwrap().fill(&mut space, |_| unreachable!()), Err(EFAULT));
        assert_eq!(scattered(&[(0, u64::MAX)]).2.err(), Some(EINVAL));
    }
}
