//! Which writes each policy allows, and what it keeps of those that are made.

use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use abi::plan::Compartment;
use abi::protected::{Area, OwnPolicy, PolicyKind, Shape, record};

use super::Region;
use crate::event_log;

/// A longer write is logged in parts, so that an entry fits the smallest log.
const LOGGED_PART_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub enum Policy {
    Any,
    WriteOnce,
    AppendOnly { tail: u64 },
    WriteLogged,
    Own(&'static OwnPolicy),
}

impl Policy {
    pub fn of(shape: &Shape, area: &'static Area) -> Option<Self> {
        let name = shape.policy_name.split(|&byte| byte == 0).next()?;
        Some(match PolicyKind::from_number(shape.policy)? {
            PolicyKind::Any => Self::Any,
            PolicyKind::WriteOnce => Self::WriteOnce,
            PolicyKind::AppendOnly => Self::AppendOnly { tail: 0 },
            PolicyKind::WriteLogged => Self::WriteLogged,
            PolicyKind::Own => Self::Own(area.policies.iter().find(|it| *it.name == *name)?),
        })
    }

    pub fn note_allocated(self, owner: &Compartment, region: &Region) {
        if let Self::WriteLogged = self {
            event_log::append(owner, record::ALLOCATE, format_args!("{region} {}", region.bytes));
        }
    }

    pub fn note_freed(self, owner: &Compartment, region: &Region) {
        if let Self::WriteLogged = self {
            event_log::append(owner, record::FREE, format_args!("{region}"));
        }
    }
}

impl Region {
    fn addresses(&self, offset: u64, bytes: &[u8]) -> Range<u64> {
        self.start + offset..self.start + offset + bytes.len() as u64
    }

    /// The write is within the region, and its owner's call is being served.
    pub(super) fn allows(&self, written: &Written, offset: u64, bytes: &[u8]) -> bool {
        match self.policy {
            Policy::Any | Policy::WriteLogged => true,
            Policy::WriteOnce => !written.has_any(self.addresses(offset, bytes)),
            Policy::AppendOnly { tail } => offset == tail,
            // SAFETY: the function makes slices of both, which are readable and do not change
            // until it returns.
            Policy::Own(policy) => unsafe {
                let (old, old_bytes) = (self.start as *const u8, self.bytes as usize);
                (policy.allows)(old, old_bytes, offset as usize, bytes.as_ptr(), bytes.len())
            },
        }
    }

    pub(super) fn note_written(
        &mut self,
        owner: &Compartment,
        written: &mut Written,
        offset: u64,
        bytes: &[u8],
    ) {
        match self.policy {
            Policy::Any | Policy::Own(_) => {}
            Policy::WriteOnce => written.mark(self.addresses(offset, bytes)),
            Policy::AppendOnly { ref mut tail } => *tail += bytes.len() as u64,
            Policy::WriteLogged => {
                let offsets = (offset..).step_by(LOGGED_PART_BYTES);
                for (part, offset) in bytes.chunks(LOGGED_PART_BYTES).zip(offsets) {
                    let digits = hexadecimal(part);
                    let fields = format_args!("{self} {offset} {digits}");
                    event_log::append(owner, record::WRITE, fields);
                }
            }
        }
    }
}

/// Formatting each byte as a number would be most of what a logged write costs.
fn hexadecimal(bytes: &[u8]) -> impl fmt::Display {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
    fmt::from_fn(move |formatter| {
        bytes.chunks(32).try_for_each(|run| {
            let mut pairs = [[0; 2]; 32];
            for (pair, byte) in pairs.iter_mut().zip(run) {
                *pair = [digit(byte >> 4), digit(byte & 0xf)];
            }
            formatter
                .write_str(str::from_utf8(pairs[..run.len()].as_flattened()).unwrap_or_default())
        })
    })
}

/// A bit for each byte of an area, which is set once a write-once region has had that byte written.
pub struct Written {
    start: u64,
    pub words: Vec<u64>,
}

const WORD_BITS: u64 = u64::BITS as u64;

impl Written {
    pub fn new(area: Range<u64>) -> Option<Self> {
        let count = (area.end - area.start).div_ceil(WORD_BITS) as usize;
        let mut words = Vec::new();
        words.try_reserve_exact(count).ok()?;
        words.resize(count, 0);
        Some(Self { start: area.start, words })
    }

    /// The index of each word that has bits for these addresses, and which of its bits those are.
    fn masks(&self, addresses: Range<u64>) -> impl Iterator<Item = (usize, u64)> + use<> {
        let (first, end) = (addresses.start - self.start, addresses.end - self.start);
        (first / WORD_BITS..end.div_ceil(WORD_BITS)).map(move |index| {
            let from =
                |bit: u64| u64::MAX.unbounded_shl(bit.saturating_sub(index * WORD_BITS) as u32);
            (index as usize, from(first) & !from(end))
        })
    }

    fn has_any(&self, addresses: Range<u64>) -> bool {
        self.masks(addresses).any(|(index, mask)| self.words[index] & mask != 0)
    }

    fn mark(&mut self, addresses: Range<u64>) {
        self.masks(addresses).for_each(|(index, mask)| self.words[index] |= mask);
    }

    pub fn forget(&mut self, addresses: Range<u64>) {
        self.masks(addresses).for_each(|(index, mask)| self.words[index] &= !mask);
    }
}
