//! Addresses that the application supplies, and the only way to follow them.

use core::marker::PhantomData;

use abi::layout::PAGE_BYTES;
use monitor::app::Protection;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::AddressSpace;
use crate::errno::{EFAULT, ENAMETOOLONG, Result, require};

/// Where the application says that a `T` is.
///
/// Holding one proves nothing: it may be null, misaligned, unmapped or aimed at another
/// compartment. [`AddressSpace`] checks it at each use, and lends the bytes only for as long as it is
/// itself borrowed, so no mapping changes under them.
pub struct Pointer<T>(u64, PhantomData<T>);

impl<T> Clone for Pointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pointer<T> {}

impl<T> Pointer<T> {
    pub fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    /// `None` for a null pointer.
    pub fn optional(address: u64) -> Option<Self> {
        (address != 0).then_some(Self::new(address))
    }

    pub fn address(self) -> u64 {
        self.0
    }

    pub fn cast<U>(self) -> Pointer<U> {
        Pointer::new(self.0)
    }

    /// The `index`th element of an array that starts here. On overflow it points at nothing mapped.
    pub fn at(self, index: usize) -> Self {
        Self::new(self.0.saturating_add((index as u64).saturating_mul(size_of::<T>() as u64)))
    }
}

impl AddressSpace {
    #[inline]
    fn check(&self, start: u64, bytes: usize, needed: Protection) -> Result<()> {
        let end = start.checked_add(bytes as u64).ok_or(EFAULT)?;
        let is_known = self.recently_writable.iter().any(|known| {
            let (known_start, known_end) = known.get();
            known_start <= start && end <= known_end
        });
        if is_known { Ok(()) } else { self.look_up(start, end, needed) }
    }

    fn look_up(&self, start: u64, end: u64, needed: Protection) -> Result<()> {
        let (found, area) = self.areas.at(start).ok_or(EFAULT)?;
        require(area.protection.contains(needed), EFAULT)?;
        if area.protection.contains(Protection::READ | Protection::WRITE) {
            let mut newest = (found.start, found.end);
            self.recently_writable.iter().for_each(|known| newest = known.replace(newest));
        }
        require(self.areas.all(found.end..end, |area| area.protection.contains(needed)), EFAULT)
    }

    #[inline]
    pub fn bytes(&self, pointer: Pointer<u8>, length: usize) -> Result<&[u8]> {
        if length == 0 {
            return Ok(&[]);
        }
        self.check(pointer.0, length, Protection::READ)?;
        // SAFETY: the range is the application's and readable, and stays so while `self` is borrowed.
        // No application code runs meanwhile, as a borrow is never held across a sleep.
        Ok(unsafe { core::slice::from_raw_parts(pointer.0 as *const u8, length) })
    }

    #[inline]
    pub fn bytes_mut(&mut self, pointer: Pointer<u8>, length: usize) -> Result<&mut [u8]> {
        if length == 0 {
            return Ok(&mut []);
        }
        self.check(pointer.0, length, Protection::WRITE)?;
        // SAFETY: as in `bytes`; the range is writable, and the exclusive borrow rules out aliases.
        Ok(unsafe { core::slice::from_raw_parts_mut(pointer.0 as *mut u8, length) })
    }

    #[inline]
    pub fn read<T: FromBytes>(&self, pointer: Pointer<T>) -> Result<T> {
        T::read_from_bytes(self.bytes(pointer.cast(), size_of::<T>())?).map_err(|_| EFAULT)
    }

    #[inline]
    pub fn write<T: IntoBytes + Immutable>(
        &mut self,
        pointer: Pointer<T>,
        value: &T,
    ) -> Result<()> {
        self.write_bytes(pointer.cast(), value.as_bytes())
    }

    #[inline]
    pub fn write_bytes(&mut self, pointer: Pointer<u8>, bytes: &[u8]) -> Result<()> {
        self.bytes_mut(pointer, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    /// Copies from this space, which need not be the running thread's.
    pub fn peek(&self, address: u64, room: &mut [u8]) -> Result<()> {
        if room.is_empty() {
            return Ok(());
        }
        self.check(address, room.len(), Protection::READ)?;
        self.space.read(address, room).map_err(|_| EFAULT)
    }

    /// Copies to this space, which need not be the running thread's.
    pub fn poke(&self, address: u64, data: &[u8]) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        self.check(address, data.len(), Protection::WRITE)?;
        self.space.write(address, data).map_err(|_| EFAULT)
    }

    /// The bytes before a NUL, which has to be among the first `limit_bytes`.
    pub fn string(&self, pointer: Pointer<u8>, limit_bytes: usize) -> Result<&[u8]> {
        let mut scanned = 0;
        while scanned < limit_bytes {
            let next = pointer.at(scanned);
            let (found, _) = self.areas.at(next.0).ok_or(EFAULT)?;
            let step = ((found.end - next.0).min(PAGE_BYTES) as usize).min(limit_bytes - scanned);
            if let Some(end) = self.bytes(next, step)?.iter().position(|&byte| byte == 0) {
                return self.bytes(pointer, scanned + end);
            }
            scanned += step;
        }
        Err(ENAMETOOLONG)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::testing::space_with;

    #[test]
    fn only_bytes_in_the_table_are_reached() {
        let (mut space, base) = space_with(&[7; 16]);
        assert_eq!(space.bytes(base, 16), Ok(&[7; 16][..]));
        assert_eq!(space.bytes(base, 17), Err(EFAULT));
        assert_eq!(space.bytes(base, usize::MAX), Err(EFAULT));
        assert_eq!(space.read(Pointer::<u8>::new(0)), Err(EFAULT));
        assert_eq!(space.read(base.cast::<u64>().at(usize::MAX)), Err(EFAULT));
        assert_eq!(space.write(base.at(1).cast(), &1u64), Ok(()));
    }

    #[test]
    fn a_change_of_protection_is_seen_at_once() {
        let (mut space, base) = space_with(&[0; 16]);
        assert_eq!(space.write(base.at(8), &1), Ok(()));
        space.edit().change(base.0 + 8..base.0 + 16, |area| area.protection = Protection::READ);
        assert_eq!(space.write(base.at(8), &2), Err(EFAULT));
        assert_eq!(space.write_bytes(base, &[2; 9]), Err(EFAULT));
        assert_eq!(space.bytes(base.at(7), 2), Ok(&[0, 1][..]));
    }

    #[test]
    fn a_string_may_end_at_the_last_mapped_byte_and_no_later() {
        let (space, base) = space_with(b"abc\0");
        assert_eq!(space.string(base, 4096), Ok(&b"abc"[..]));
        assert_eq!(space.string(base, 3), Err(ENAMETOOLONG));
        let (space, base) = space_with(b"abcd");
        assert_eq!(space.string(base, 4096), Err(EFAULT));
    }
}
