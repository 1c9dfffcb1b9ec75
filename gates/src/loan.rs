//! Lends a large argument to the callee for one call, instead of copying it.
//!
//! Keys work on whole pages, so only those are lent. The bytes before the first and after the last
//! go through exchange space, one after the other. The argument's place then holds [`LENT`], the
//! monitor's number for the loan, and the place of those ends.

use abi::plan::Edge;
use monitor::window::{Operation, Terms, WindowError};

use crate::Fault;
use crate::exchange::{Inbox, Outbox};
use crate::window::ask;

pub const PAGE_BYTES: usize = abi::layout::PAGE_BYTES as usize;

const LENT: u64 = 1 << 63;
const NUMBER_SHIFT: u32 = 32;
const _: () = assert!(abi::window::LOAN_NUMBERS << NUMBER_SHIFT <= LENT);

/// How many of `bytes` at `first` lie before their first whole page, and after their last.
fn ends_of(first: *const u8, bytes: usize) -> (usize, usize) {
    (first.addr().wrapping_neg() % PAGE_BYTES, (first.addr() + bytes) % PAGE_BYTES)
}

/// Where the bytes of an argument are that are not at their own address.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ends {
    /// Null if there are none. Otherwise those below `start` end here, and those from `end` start here.
    seam: *mut u8,
    start: usize,
    end: usize,
}

impl Ends {
    pub const NONE: Self = Self { seam: core::ptr::null_mut(), start: 0, end: 0 };

    #[inline(always)]
    pub fn are_apart(&self) -> bool {
        !self.seam.is_null()
    }

    /// The runs that make up `bytes` of the argument from `first`: each one's offset from there,
    /// its address and its length.
    pub fn pieces(
        self,
        first: *const u8,
        bytes: usize,
    ) -> impl Iterator<Item = (usize, *mut u8, usize)> {
        let (first, from, to) = (first.cast_mut(), first.addr(), first.addr() + bytes);
        let [low, high] = [self.start, self.end].map(|edge| edge.clamp(from, to));
        let pieces = [
            (0, self.seam.wrapping_sub(self.start.wrapping_sub(from)), low - from),
            (low - from, first.with_addr(low), high - low),
            (high - from, self.seam.wrapping_add(high.wrapping_sub(self.end)), to - high),
        ];
        pieces.into_iter().filter(|&(_, _, length)| length != 0)
    }

    /// # Safety
    ///
    /// `bytes` from `first` must be part of the argument, and `to` have room for as many.
    #[inline(always)]
    pub unsafe fn read(&self, first: *const u8, to: *mut u8, bytes: usize) {
        // SAFETY: the caller vouches for both.
        unsafe {
            if self.are_apart() {
                self.gather(first, to, bytes)
            } else {
                first.copy_to_nonoverlapping(to, bytes)
            }
        }
    }

    /// # Safety
    ///
    /// `bytes` from `first` must be part of a writable argument, and `from` have as many.
    #[inline(always)]
    pub unsafe fn write(&self, first: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: the caller vouches for both.
        unsafe {
            if self.are_apart() {
                self.scatter(first, from, bytes)
            } else {
                first.copy_from_nonoverlapping(from, bytes)
            }
        }
    }

    #[cold]
    unsafe fn gather(self, first: *const u8, to: *mut u8, bytes: usize) {
        for (offset, piece, length) in self.pieces(first, bytes) {
            // SAFETY: as for `read`.
            unsafe { piece.copy_to_nonoverlapping(to.add(offset), length) };
        }
    }

    #[cold]
    unsafe fn scatter(self, first: *mut u8, from: *const u8, bytes: usize) {
        for (offset, piece, length) in self.pieces(first, bytes) {
            // SAFETY: as for `write`.
            unsafe { piece.copy_from_nonoverlapping(from.add(offset), length) };
        }
    }
}

/// Asks for a loan. `None` if the monitor will not have it, as when the pages are not the caller's own.
///
/// # Safety
///
/// The bytes must be the callee's to use on those terms until the loan is recalled.
#[cold]
unsafe fn offer(edge: &Edge, first: *const u8, bytes: usize, terms: Terms) -> Option<u64> {
    let words = [edge.index, first as u64, bytes as u64, terms as u64];
    // SAFETY: the caller vouches for the bytes, and the monitor lends only whole pages within them.
    unsafe { monitor::window::operate(Operation::Lend, words) }.ok()
}

#[cold]
pub fn recall(edge: &Edge) {
    ask(Operation::Recall, [edge.index]).expect("an edge that has lent can recall");
}

#[inline(always)]
pub fn is_lent(place: u64) -> bool {
    place & LENT != 0
}

/// The part of a place that is in exchange space.
#[inline(always)]
pub fn exchanged(place: u64) -> u64 {
    u64::from(place as u32)
}

impl Outbox<'_> {
    /// Lends `bytes` at `first` if the edge lends that many, and returns their place. That has room
    /// for `header_bytes` before the ends. A sink's pages are zeroed, as what they hold must not cross.
    ///
    /// # Safety
    ///
    /// The bytes must be the callee's to use on those terms until the call returns.
    #[inline(always)]
    pub(crate) unsafe fn lend(
        &mut self,
        first: *const u8,
        bytes: usize,
        terms: Terms,
        header_bytes: usize,
    ) -> Result<Option<u64>, Fault> {
        if (bytes as u64) < self.edge().lend_bytes {
            return Ok(None);
        }
        core::hint::cold_path();
        // SAFETY: the caller vouches for the bytes, and the outbox recalls them.
        let Some(number) = (unsafe { offer(self.edge(), first, bytes, terms) }) else {
            return Ok(None);
        };
        self.has_lent = true;
        let (head, tail) = ends_of(first, bytes);
        let place = self.reserve(header_bytes + head + tail)?;
        let ends = place + header_bytes as u64;
        // SAFETY: the monitor has found a whole page between the ends, whose room has been reserved.
        unsafe {
            if terms == Terms::Sink {
                first.cast_mut().add(head).write_bytes(0, bytes - head - tail);
            } else {
                self.write(ends, first, head)?;
                self.write(ends + head as u64, first.add(bytes - tail), tail)?;
            }
        }
        Ok(Some(LENT | number << NUMBER_SHIFT | place))
    }

    /// Brings back what lies in the ends, of the first `changed` of `bytes` that were lent.
    ///
    /// # Safety
    ///
    /// `ends` must be where [`Self::lend`] left room for those, which must still be writable.
    #[inline(always)]
    pub(crate) unsafe fn collect_ends(
        &self,
        ends: u64,
        first: *mut u8,
        bytes: usize,
        changed: usize,
    ) -> Result<(), Fault> {
        core::hint::cold_path();
        let (head, tail) = ends_of(first, bytes);
        // SAFETY: the caller vouches for both.
        unsafe {
            self.read(ends, first, head.min(changed))?;
            self.read(
                ends + head as u64,
                first.add(bytes - tail),
                changed.saturating_sub(bytes - tail),
            )
        }
    }
}

/// An argument as the callee finds it.
pub struct Found {
    pub header: *mut u8,
    pub first: *mut u8,
    pub ends: Ends,
}

impl Inbox<'_> {
    /// Finds `bytes` after `header_bytes`, in exchange space or on loan.
    #[inline(always)]
    pub(crate) fn find(
        &self,
        place: u64,
        bytes: usize,
        terms: Terms,
        header_bytes: usize,
    ) -> Result<Found, Fault> {
        match self.locate(place, header_bytes + bytes) {
            Ok(header) => {
                Ok(Found { header, first: header.wrapping_add(header_bytes), ends: Ends::NONE })
            }
            Err(_) => accept(self.edge(), place, bytes, terms, header_bytes),
        }
    }
}

/// The address comes from the monitor, which knows that the caller has lent it for this call.
#[cold]
fn accept(
    edge: &Edge,
    place: u64,
    bytes: usize,
    terms: Terms,
    header_bytes: usize,
) -> Result<Found, Fault> {
    if !is_lent(place) || (bytes as u64) < edge.lend_bytes {
        return Err(Fault::Invalid);
    }
    let words = [edge.index, (place & !LENT) >> NUMBER_SHIFT, bytes as u64, terms as u64];
    let first = ask(Operation::Accept, words).map_err(|error| match error {
        WindowError::OutOfMemory => Fault::OutOfMemory,
        _ => Fault::Invalid,
    })? as *mut u8;
    let (head, tail) = ends_of(first, bytes);
    // SAFETY: this is the edge of an inbox that is in use.
    let header =
        unsafe { Inbox::new(edge) }.locate(exchanged(place), header_bytes + head + tail)?;
    let ends = match head + tail {
        0 => Ends::NONE,
        _ => Ends {
            seam: header.wrapping_add(header_bytes + head),
            start: first.addr() + head,
            end: first.addr() + bytes - tail,
        },
    };
    Ok(Found { header, first, ends })
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn any_part_of_an_argument_is_found_in_its_pages_and_its_ends() {
        let whole: Vec<u8> = (0..20).collect();
        // As the callee has it: of the owner's bytes only the middle, and the ends elsewhere.
        let mut own = whole.clone();
        own[..3].fill(0xff);
        own[15..].fill(0xff);
        let mut apart = [&whole[..3], &whole[15..]].concat();
        let (first, seam) = (own.as_ptr(), apart.as_mut_ptr().wrapping_add(3));
        let ends = Ends { seam, start: first.addr() + 3, end: first.addr() + 15 };
        for start in 0..=whole.len() {
            for end in start..=whole.len() {
                let mut found = alloc::vec![0; end - start];
                // SAFETY: the part lies within the argument, and `found` has its length.
                unsafe { ends.read(first.add(start), found.as_mut_ptr(), found.len()) };
                assert_eq!(found, whole[start..end]);
            }
        }
    }
}
