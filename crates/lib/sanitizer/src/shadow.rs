//! Reads and writes the bytes that say which memory may be used.

use abi::hardening::{GRANULE_BYTES, Shadow, poison};

/// A shadow that is mapped.
#[derive(Clone, Copy)]
pub struct Map(Shadow);

impl Map {
    /// # Safety
    ///
    /// For each address that the map is asked about, the shadow's byte can be used, or faults.
    pub const unsafe fn new(shadow: Shadow) -> Self {
        Self(shadow)
    }

    #[inline]
    fn place(self, address: u64) -> *mut u8 {
        self.0.of(address) as *mut u8
    }

    #[inline]
    pub fn get(self, address: u64) -> u8 {
        // SAFETY: the promise of `new`.
        unsafe { self.place(address).read() }
    }

    /// Gives one value to the granules from `start`, which is the first byte of one, up to `end`.
    #[inline]
    pub fn fill(self, start: u64, end: u64, value: u8) {
        let granules = (end - start).div_ceil(GRANULE_BYTES);
        // SAFETY: the promise of `new`.
        unsafe { self.place(start).write_bytes(value, granules as usize) };
    }

    /// Opens exactly `bytes` from `start`, which is the first byte of a granule.
    #[inline]
    pub fn open(self, start: u64, bytes: u64) {
        self.fill(start, start + bytes - bytes % GRANULE_BYTES, 0);
        self.cut(start + bytes);
    }

    /// Has the usable part of a granule end at `end`, unless that is the start of the next.
    #[inline]
    pub fn cut(self, end: u64) {
        if !end.is_multiple_of(GRANULE_BYTES) {
            // SAFETY: the promise of `new`.
            unsafe { self.place(end).write((end % GRANULE_BYTES) as u8) };
        }
    }

    /// Whether all of these bytes may be used. It reads the shadow of no others.
    #[inline]
    pub fn allows(self, start: u64, bytes: u64) -> bool {
        let Some(span) = bytes.checked_sub(1) else { return true };
        let last = start.saturating_add(span);
        // Every granule but the last is used up to its end, so it must be wholly open.
        let whole = (last / GRANULE_BYTES - start / GRANULE_BYTES) as usize;
        let are_open = match whole {
            0 => true,
            1..4 => self.are_open::<u8>(start, whole),
            4..16 => self.are_open::<u32>(start, whole),
            16.. => self.are_open::<u128>(start, whole),
        };
        are_open && {
            let usable = self.get(last);
            usable == 0 || (last % GRANULE_BYTES + 1..GRANULE_BYTES).contains(&usable.into())
        }
    }

    /// Whether `granules` from `start` are wholly open. Their shadow is a `Word` long, or longer.
    #[inline(always)]
    fn are_open<Word: Default + Eq>(self, start: u64, granules: usize) -> bool {
        let is_zero = |offset: usize| {
            let word = self.place(start).wrapping_add(offset).cast::<Word>();
            // SAFETY: the promise of `new`, and every `Word` is an integer.
            unsafe { word.read_unaligned() == Word::default() }
        };
        // The last word overlaps the one before, so no bytes are left over.
        let (mut offset, last) = (0, granules - size_of::<Word>());
        while offset < last {
            if !is_zero(offset) {
                return false;
            }
            offset += size_of::<Word>();
        }
        is_zero(last)
    }

    /// The first of these bytes that may not be used. [`Self::allows`] is faster.
    pub fn first_forbidden(self, start: u64, bytes: u64) -> Option<u64> {
        let end = start.saturating_add(bytes);
        let mut granule = start - start % GRANULE_BYTES;
        while granule < end && bytes != 0 {
            let usable = match self.get(granule) {
                0 => None,
                partial @ 1..8 => Some(u64::from(partial)),
                _ => Some(0),
            };
            if let Some(first) = usable.map(|usable| start.max(granule + usable)) {
                return (first < end).then_some(first);
            }
            granule += GRANULE_BYTES;
        }
        None
    }

    /// Why a forbidden byte is.
    pub fn reason(self, address: u64) -> u8 {
        match self.get(address) {
            0..8 => self.get(address + GRANULE_BYTES),
            reason => reason,
        }
    }

    /// Opens the redzones of stack frames in a range, and leaves any others.
    pub fn forget_frames(self, start: u64, end: u64) {
        for granule in (start - start % GRANULE_BYTES..end).step_by(GRANULE_BYTES as usize) {
            if self.get(granule) != 0 && on_stack(self.reason(granule)) {
                self.fill(granule, granule + 1, 0);
            }
        }
    }
}

pub fn on_stack(reason: u8) -> bool {
    use poison::*;
    matches!(reason, STACK_LEFT..=STACK_RETURNED | STACK_OUT_OF_SCOPE | ALLOCA_LEFT | ALLOCA_RIGHT)
}

/// The bug that touching memory with this poison is, by the name that AddressSanitizer gives it.
pub fn bug(reason: u8) -> &'static str {
    match reason {
        poison::HEAP | poison::HEAP_HEADER => "heap-buffer-overflow",
        poison::FREED | poison::FREED_HEADER => "heap-use-after-free",
        poison::GLOBAL => "global-buffer-overflow",
        poison::STACK_OUT_OF_SCOPE => "stack-use-after-scope",
        poison::BY_PROGRAM => "use-after-poison",
        _ if on_stack(reason) => "stack-buffer-overflow",
        _ => "unknown-crash",
    }
}
