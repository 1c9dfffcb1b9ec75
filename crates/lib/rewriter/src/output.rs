//! Gathers patches and stubs, in the order of their places, and lets no new sequence into either.

use crate::stub::{BREAKPOINT, Writer};
use crate::{MAX_PATCH_BYTES, Patch, Rewrite, STUB_DISTANCE_BYTES, has_key_write, push};

/// How far a sequence can reach past either end of something that it overlaps.
const MARGIN_BYTES: usize = 2;
/// A distance may happen to be a sequence. Moving the stub by one of these changes it.
const SHIFTS: [usize; 4] = [0, 1, 8, 256];

pub struct Output<'a> {
    code: &'a [u8],
    rewrite: Rewrite,
    /// No later patch may start before this. A stub comes back there.
    claimed: usize,
}

impl<'a> Output<'a> {
    pub fn new(code: &'a [u8]) -> Self {
        Self { code, rewrite: Rewrite::default(), claimed: 0 }
    }

    pub fn finish(self) -> Rewrite {
        self.rewrite
    }

    pub fn is_free(&self, offset: usize) -> bool {
        offset >= self.claimed
    }

    /// What the code will have at `offset`, which is not before the last patch but one.
    pub fn byte(&self, offset: usize) -> Option<u8> {
        let mut latest = self.rewrite.patches.iter().rev().take(2);
        let patched = latest.find_map(|it| it.bytes().get(offset.checked_sub(it.offset)?));
        patched.or(self.code.get(offset)).copied()
    }

    /// Puts `bytes` in the place of as many at `offset`.
    pub fn replace(&mut self, offset: usize, bytes: &[u8]) -> Option<()> {
        let mut patch = Patch { offset, bytes: [0; MAX_PATCH_BYTES], length: bytes.len() as u8 };
        patch.bytes.get_mut(..bytes.len())?.copy_from_slice(bytes);
        let (mut around, end) = (Writer::at(0), offset + bytes.len());
        let context = |at| [self.byte(at).unwrap_or(BREAKPOINT)];
        (offset.saturating_sub(MARGIN_BYTES)..offset)
            .try_for_each(|at| around.put(&context(at)))?;
        around.put(bytes)?;
        (end..end + MARGIN_BYTES).try_for_each(|at| around.put(&context(at)))?;
        if !self.is_free(offset) || has_key_write(around.bytes()) {
            return None;
        }
        push(&mut self.rewrite.patches, patch)?;
        self.claimed = end;
        Some(())
    }

    /// Adds what `stub` writes, and puts at `offset` what `patch` writes when told where that is.
    /// Between them they stand for the code up to `end`.
    pub fn divert(
        &mut self,
        (offset, end): (usize, usize),
        patch: impl Fn(&mut Writer, u64) -> Option<()>,
        stub: impl Fn(&mut Writer) -> Option<()>,
    ) -> Option<()> {
        for shift in SHIFTS {
            let start = self.rewrite.stubs.len() + shift;
            let address = STUB_DISTANCE_BYTES + start as u64;
            let (mut there, mut here) = (Writer::at(address), Writer::at(offset as u64));
            stub(&mut there)?;
            // These part it from the next, so that each can be checked alone.
            there.put(&[BREAKPOINT; MARGIN_BYTES])?;
            patch(&mut here, address)?;
            let bytes = there.bytes();
            if start + bytes.len() > self.code.len() {
                return None;
            }
            self.rewrite.stubs.try_reserve(shift + bytes.len()).ok()?;
            if !has_key_write(bytes) && self.replace(offset, here.bytes()).is_some() {
                self.rewrite.stubs.resize(start, BREAKPOINT);
                self.rewrite.stubs.extend_from_slice(bytes);
                self.claimed = end;
                return Some(());
            }
        }
        None
    }
}
