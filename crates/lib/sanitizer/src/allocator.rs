//! A heap with a redzone on both sides of each block, which keeps freed blocks out of use for a while.

use core::alloc::Layout;

use abi::hardening::{GRANULE_BYTES, poison};

use crate::shadow::Map;

/// What `malloc` promises.
pub const MIN_ALIGN_BYTES: u64 = 16;
const MIN_LEFT_BYTES: u64 = 32;
/// The right redzone is an eighth of its block, within these bounds.
const RIGHT_BYTES: (u64, u64) = (16, 2048);

/// Where blocks come from, with their redzones.
///
/// # Safety
///
/// `take` gives memory that fits the layout, that nothing else uses, and whose shadow is writable.
pub unsafe trait Supply {
    fn take(&mut self, layout: Layout) -> Option<u64>;

    /// # Safety
    ///
    /// `start` came from `take` with this layout, and is not used again.
    unsafe fn give_back(&mut self, start: u64, layout: Layout);

    /// Whether such a block arrives with a clear shadow, and leaves none behind. It is then too large
    /// for the quarantine, and is unmapped when freed.
    fn is_mapped_alone(&self, _layout: Layout) -> bool {
        false
    }

    /// How much freed memory to keep out of use.
    fn quarantine_bytes(&mut self) -> u64;
}

/// Why a pointer cannot be freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotLive {
    Freed,
    NeverAllocated,
}

/// The end of a block's left redzone.
#[repr(C)]
struct Header {
    /// The block that was freed after this one, or zero.
    next: u64,
    left_bytes: u64,
    bytes: u64,
}

const _: () = assert!(size_of::<Header>() as u64 <= MIN_LEFT_BYTES);

fn header(block: u64) -> *mut Header {
    (block as *mut Header).wrapping_sub(1)
}

/// The whole of a block and its redzones. A left redzone above the least is the block's alignment.
fn outer(left_bytes: u64, bytes: u64) -> Option<Layout> {
    let right_bytes = (bytes / 8).clamp(RIGHT_BYTES.0, RIGHT_BYTES.1);
    let rest = bytes.checked_add(right_bytes)?.checked_next_multiple_of(MIN_ALIGN_BYTES)?;
    let align = if left_bytes > MIN_LEFT_BYTES { left_bytes } else { MIN_ALIGN_BYTES };
    Layout::from_size_align(rest.checked_add(left_bytes)? as usize, align as usize).ok()
}

pub struct Allocator<S> {
    supply: S,
    shadow: Map,
    /// The quarantine, as a list from the block that was freed first. Zero if it is empty.
    oldest: u64,
    newest: u64,
    quarantined_bytes: u64,
}

impl<S: Supply> Allocator<S> {
    pub const fn new(supply: S, shadow: Map) -> Self {
        Self { supply, shadow, oldest: 0, newest: 0, quarantined_bytes: 0 }
    }

    /// `align_bytes` is a power of two.
    pub fn allocate(&mut self, bytes: u64, align_bytes: u64) -> Option<u64> {
        let left_bytes = match align_bytes {
            ..=MIN_ALIGN_BYTES => MIN_LEFT_BYTES,
            _ => align_bytes.max(2 * MIN_LEFT_BYTES),
        };
        let layout = outer(left_bytes, bytes)?;
        let start = self.supply.take(layout).or_else(|| {
            self.release_beyond(0);
            self.supply.take(layout)
        })?;
        let (block, end) = (start + left_bytes, start + layout.size() as u64);
        // SAFETY: the header lies in the left redzone, which is aligned and is ours.
        unsafe { header(block).write(Header { next: 0, left_bytes, bytes }) };

        self.shadow.fill(start, block, poison::HEAP);
        self.shadow.fill(block - GRANULE_BYTES, block, poison::HEAP_HEADER);
        self.shadow.fill(block + bytes - bytes % GRANULE_BYTES, end, poison::HEAP);
        match self.supply.is_mapped_alone(layout) {
            true => self.shadow.cut(block + bytes),
            false => self.shadow.open(block, bytes),
        }
        Some(block)
    }

    /// The size that a live block was asked for with.
    pub fn bytes(&self, block: u64) -> Result<u64, NotLive> {
        match self.shadow.get(block.wrapping_sub(GRANULE_BYTES)) {
            _ if !block.is_multiple_of(MIN_ALIGN_BYTES) => Err(NotLive::NeverAllocated),
            // SAFETY: only `allocate` writes this value, just before a block.
            poison::HEAP_HEADER => Ok(unsafe { (*header(block)).bytes }),
            poison::FREED_HEADER => Err(NotLive::Freed),
            _ => Err(NotLive::NeverAllocated),
        }
    }

    pub fn free(&mut self, block: u64) -> Result<(), NotLive> {
        let bytes = self.bytes(block)?;
        // SAFETY: the block is live, and so is the newest one's header.
        unsafe {
            let (start, layout) = extent(block);
            if self.supply.is_mapped_alone(layout) {
                self.supply.give_back(start, layout);
                return Ok(());
            }
            self.shadow.fill(block - GRANULE_BYTES, block, poison::FREED_HEADER);
            self.shadow.fill(block, block + bytes, poison::FREED);
            match self.oldest {
                0 => self.oldest = block,
                _ => (*header(self.newest)).next = block,
            }
            self.newest = block;
            self.quarantined_bytes += layout.size() as u64;
        }
        let limit_bytes = self.supply.quarantine_bytes();
        self.release_beyond(limit_bytes);
        Ok(())
    }

    /// Blocks leave the quarantine poisoned, so they are caught until their memory is used again.
    fn release_beyond(&mut self, kept_bytes: u64) {
        while self.quarantined_bytes > kept_bytes {
            // SAFETY: each block in the list has been freed once, and not yet given back.
            unsafe {
                let (start, layout) = extent(self.oldest);
                self.oldest = (*header(self.oldest)).next;
                self.quarantined_bytes -= layout.size() as u64;
                self.supply.give_back(start, layout);
            }
        }
    }
}

/// # Safety
///
/// `block` is live or in the quarantine.
unsafe fn extent(block: u64) -> (u64, Layout) {
    // SAFETY: the caller's promise.
    let Header { left_bytes, bytes, .. } = unsafe { header(block).read() };
    (
        block - left_bytes,
        outer(left_bytes, bytes).expect("unchecked code overwrote a block's header"),
    )
}
