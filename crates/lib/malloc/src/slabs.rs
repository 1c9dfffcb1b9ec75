//! The blocks that lie in units.

use zerocopy::FromZeros;

use crate::classes::{self, BLOCK_BYTES, MAX_BLOCK_BYTES, MAX_SMALL_BYTES, STEP_BYTES};
use crate::list::{Linked, Links, List};
use crate::pages::PAGE_BYTES;
use crate::table::Table;
use crate::units::{Kind, MAX_RUN_BYTES, MAX_UNITS, UNIT_BYTES, Units};
use crate::{Error, Result};

/// Of each class, at most so many freed blocks wait to be used again, and about so many bytes.
const MAX_RECENT: usize = 32;
const MAX_RECENT_BYTES: usize = 32 << 10;

/// Stands for the class of a run of units.
const RUN: u8 = classes::COUNT as u8;

/// Ends a slab's chain of free blocks.
const NO_BLOCK: u32 = u32::MAX;

/// The addresses that one word of [`Slabs::live`] covers.
const WORD_SPAN_BYTES: usize = u64::BITS as usize * STEP_BYTES;

/// What is known of a slab, or of a run by its first unit.
#[derive(FromZeros)]
#[repr(align(32))]
struct Slab {
    block_bytes: u32,
    class: u8,
    max_recent: u8,
    /// Blocks that are live or recent.
    taken: u16,
    /// Past this no block has been used, so its pages are untouched.
    carved_bytes: u32,
    /// The offset of a free block, which holds the offset of the next.
    chain: u32,
    links: Links,
}

impl Slab {
    fn is_full(&self) -> bool {
        self.chain == NO_BLOCK && (self.carved_bytes + self.block_bytes) as usize > UNIT_BYTES
    }
}

impl Linked for Slab {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

/// Offsets of blocks that were freed last, and so are likely to be in the CPU's cache.
struct Recent {
    count: usize,
    offsets: [usize; MAX_RECENT],
}

/// An offset is from the first unit.
pub struct Slabs {
    units: Units,
    slabs: Table<Slab, MAX_UNITS>,
    /// A bit for each step of the units, which is set where a live block starts.
    live: Table<u64, { MAX_UNITS * UNIT_BYTES / WORD_SPAN_BYTES }>,
    /// For each class, its slabs that are not full.
    open: [List; classes::COUNT],
    recent: [Recent; classes::COUNT],
}

#[inline]
fn live_bit(offset: usize) -> u64 {
    1 << (offset % WORD_SPAN_BYTES / STEP_BYTES)
}

impl Slabs {
    pub const EMPTY: Self = Self {
        units: Units::EMPTY,
        slabs: Table::EMPTY,
        live: Table::EMPTY,
        open: [List::EMPTY; _],
        recent: [const { Recent { count: 0, offsets: [0; _] } }; _],
    };

    #[inline]
    fn offset(&self, block: usize) -> usize {
        block.wrapping_sub(self.units.start)
    }

    /// Whether the address is among the units that have ever been used.
    pub fn holds(&self, block: usize) -> bool {
        self.block_bytes(block).is_some()
    }

    #[inline]
    pub fn block_bytes(&self, block: usize) -> Option<usize> {
        Some(self.slabs.get(self.offset(block) / UNIT_BYTES)?.block_bytes as usize)
    }

    #[inline]
    fn is_live(&self, offset: usize) -> bool {
        let word = self.live.get(offset / WORD_SPAN_BYTES);
        offset.is_multiple_of(STEP_BYTES) && word.is_some_and(|word| word & live_bit(offset) != 0)
    }

    fn live_offset(&self, block: usize) -> Result<usize> {
        Some(self.offset(block)).filter(|&offset| self.is_live(offset)).ok_or(Error::NotLive)
    }

    fn hand_out(&mut self, offset: usize) -> usize {
        self.live[offset / WORD_SPAN_BYTES] |= live_bit(offset);
        self.units.start + offset
    }

    /// It cannot panic, so that `malloc` needs no frame.
    #[inline]
    pub fn take_recent(&mut self, class: usize) -> Option<usize> {
        let (start, recent) = (self.units.start, self.recent.get_mut(class)?);
        let count = recent.count.wrapping_sub(1);
        let offset = *recent.offsets.get(count)?;
        let word = self.live.get_mut(offset / WORD_SPAN_BYTES)?;
        recent.count = count;
        *word |= live_bit(offset);
        Some(start + offset)
    }

    /// Frees a live block, if its class has room for another recent one.
    #[inline]
    pub fn keep_recent(&mut self, block: usize) -> bool {
        let offset = self.offset(block);
        if self.is_live(offset)
            && let Some(slab) = self.slabs.get(offset / UNIT_BYTES)
            && let Some(recent) = self.recent.get_mut(usize::from(slab.class))
            && let count = recent.count
            && count < slab.max_recent.into()
            && let Some(word) = self.live.get_mut(offset / WORD_SPAN_BYTES)
        {
            *word &= !live_bit(offset);
            recent.offsets[count % MAX_RECENT] = offset;
            recent.count = count + 1;
            return true;
        }
        false
    }

    pub fn take(&mut self, class: usize) -> Result<usize> {
        if let Some(block) = self.take_recent(class) {
            return Ok(block);
        }
        let unit = self.open[class].first().map_or_else(|| self.add_slab(class), Ok)?;
        let Slab { block_bytes, carved_bytes, chain, .. } = self.slabs[unit];
        let offset = unit * UNIT_BYTES + chain.min(carved_bytes) as usize;
        if chain == NO_BLOCK {
            self.slabs[unit].carved_bytes += block_bytes;
        } else {
            // SAFETY: it is a free block of this slab: the link to it has passed the test below.
            let next = unsafe { ((self.units.start + offset) as *const u32).read() };
            // No block is recent now, so one that is not live is free.
            let is_free = next < carved_bytes
                && next.is_multiple_of(block_bytes)
                && next != chain
                && !self.is_live(unit * UNIT_BYTES + next as usize);
            if next != NO_BLOCK && !is_free {
                return Err(Error::Overwritten);
            }
            self.slabs[unit].chain = next;
        }
        self.slabs[unit].taken += 1;
        if self.slabs[unit].is_full() {
            self.open[class].remove(&mut self.slabs, unit);
        }
        Ok(self.hand_out(offset))
    }

    /// A block of whole units, and whether it holds zeros.
    pub fn take_run(&mut self, bytes: usize) -> Result<(usize, bool)> {
        let block_bytes = bytes.max(1).next_multiple_of(PAGE_BYTES);
        let (unit, is_zero) = self.take_units(block_bytes.div_ceil(UNIT_BYTES), Kind::Sparse)?;
        self.slabs[unit] =
            Slab { block_bytes: block_bytes as u32, class: RUN, ..Slab::new_zeroed() };
        Ok((self.hand_out(unit * UNIT_BYTES), is_zero))
    }

    #[cold]
    fn add_slab(&mut self, class: usize) -> Result<usize> {
        let block_bytes = usize::from(BLOCK_BYTES[class]);
        let kind = if block_bytes <= MAX_SMALL_BYTES { Kind::Dense } else { Kind::Sparse };
        let (unit, _) = self.take_units(1, kind)?;
        self.slabs[unit] = Slab {
            block_bytes: block_bytes as u32,
            class: class as u8,
            max_recent: (MAX_RECENT_BYTES / block_bytes).min(MAX_RECENT) as u8,
            chain: NO_BLOCK,
            ..Slab::new_zeroed()
        };
        self.open[class].push(&mut self.slabs, unit);
        Ok(unit)
    }

    fn take_units(&mut self, count: usize, kind: Kind) -> Result<(usize, bool)> {
        /// The tables grow by so many units, which spares system calls.
        const STEP_UNITS: usize = 64;
        let (unit, is_zero) = self.units.take(count, kind)?;
        let units = (unit + count).next_multiple_of(STEP_UNITS);
        let grown = self.live.grow(units * UNIT_BYTES / WORD_SPAN_BYTES);
        let grown = grown.and_then(|()| self.slabs.grow(units));
        grown.map(|()| (unit, is_zero)).inspect_err(|_| self.units.give_back(unit, count))
    }

    pub fn free(&mut self, block: usize) -> Result<()> {
        if !self.keep_recent(block) {
            let offset = self.live_offset(block)?;
            self.live[offset / WORD_SPAN_BYTES] &= !live_bit(offset);
            self.give_back(offset);
        }
        Ok(())
    }

    /// Returns a block that is no longer live or recent to its slab.
    fn give_back(&mut self, offset: usize) {
        let unit = offset / UNIT_BYTES;
        let slab = &mut self.slabs[unit];
        if slab.class == RUN {
            return self.units.give_back(unit, (slab.block_bytes as usize).div_ceil(UNIT_BYTES));
        }
        let (open, was_full) = (&mut self.open[usize::from(slab.class)], slab.is_full());
        // SAFETY: the block is the heap's again.
        unsafe { ((self.units.start + offset) as *mut u32).write(slab.chain) };
        slab.chain = (offset % UNIT_BYTES) as u32;
        slab.taken -= 1;
        // A slab has at least two blocks, so it cannot go from full to empty.
        if slab.taken == 0 {
            open.remove(&mut self.slabs, unit);
            self.units.give_back(unit, 1);
        } else if was_full {
            open.push(&mut self.slabs, unit);
        }
    }

    /// Whether a live block now suits `bytes`, where it is.
    pub fn resize(&mut self, block: usize, bytes: usize) -> Result<bool> {
        let unit = self.live_offset(block)? / UNIT_BYTES;
        let slab = &mut self.slabs[unit];
        if slab.class != RUN {
            return Ok(classes::of(bytes) == slab.class.into());
        }
        let suits = (MAX_BLOCK_BYTES + 1..=MAX_RUN_BYTES).contains(&bytes)
            && bytes.div_ceil(UNIT_BYTES) == (slab.block_bytes as usize).div_ceil(UNIT_BYTES);
        if suits {
            slab.block_bytes = bytes.next_multiple_of(PAGE_BYTES) as u32;
        }
        Ok(suits)
    }

    /// Gives back to the machine every unit that has no live block.
    #[cold]
    pub fn shed(&mut self) {
        for class in 0..classes::COUNT {
            for index in 0..core::mem::take(&mut self.recent[class].count) {
                self.give_back(self.recent[class].offsets[index]);
            }
        }
        self.units.release();
    }
}
