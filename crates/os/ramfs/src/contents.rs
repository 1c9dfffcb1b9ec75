//! A file's bytes, in pages. A page that was never written takes no memory.

use alloc::boxed::Box;
use core::ops::Range;

use filesystem::{Error, MAX_FILE_BYTES};
use foldhash::fast::FixedState;
use gates::{Sink, Source};
use hashbrown::HashMap;

use crate::space::Space;

pub const PAGE_BYTES: u64 = 4096;

static ZEROS: [u8; PAGE_BYTES as usize] = [0; PAGE_BYTES as usize];

/// Every stored byte past the size is zero, so growing a file needs no clearing.
#[derive(Default)]
pub struct Contents {
    size_bytes: u64,
    pages: HashMap<u64, Box<[u8]>, FixedState>,
    /// No page has this index or a higher one.
    page_end: u64,
}

impl Contents {
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn allocated_bytes(&self) -> u64 {
        self.pages.len() as u64 * PAGE_BYTES
    }

    pub fn read(&self, offset: u64, data: &mut Sink) {
        let end = offset.saturating_add(data.room() as u64).min(self.size_bytes);
        for (index, part) in parts(offset..end) {
            data.extend(&self.pages.get(&index).map_or(&ZEROS[..], |page| page)[part]);
        }
    }

    /// Where the first data, or the first hole, is from `offset` on. The end counts as a hole.
    pub fn seek(&self, offset: u64, wants_data: bool) -> Option<u64> {
        let first = offset / PAGE_BYTES;
        let index = if wants_data && !self.pages.contains_key(&first) {
            self.pages.keys().copied().filter(|&index| index > first).min()
        } else {
            (first..).find(|index| self.pages.contains_key(index) == wants_data)
        };
        let found = (index? * PAGE_BYTES).max(offset).min(self.size_bytes);
        (offset < self.size_bytes && (found < self.size_bytes || !wants_data)).then_some(found)
    }

    pub fn write(&mut self, offset: u64, data: Source, space: &mut Space) -> Result<usize, Error> {
        if offset >= MAX_FILE_BYTES && !data.is_empty() {
            return Err(Error::FileTooLarge);
        }
        let end = offset.saturating_add(data.len() as u64).min(MAX_FILE_BYTES);
        let mut written = 0;
        for (index, part) in parts(offset..end) {
            match self.page(index, space) {
                Ok(page) => written += data.slice(written..data.len()).copy_to(&mut page[part]),
                Err(error) if written == 0 => return Err(error),
                Err(_) => break,
            }
            self.size_bytes = self.size_bytes.max(offset + written as u64);
        }
        Ok(written)
    }

    pub fn allocate(
        &mut self,
        range: Range<u64>,
        keep_size: bool,
        space: &mut Space,
    ) -> Result<(), Error> {
        if range.end > MAX_FILE_BYTES {
            return Err(Error::FileTooLarge);
        }
        // A hopeless request is refused before it fills the heap.
        space.check((range.end - range.start).saturating_sub(self.allocated_bytes()))?;
        let old_page_end = self.page_end.max(self.size_bytes.div_ceil(PAGE_BYTES));
        parts(range.clone())
            .try_for_each(|(index, _)| self.page(index, space).map(drop))
            .inspect_err(|_| self.free_from(old_page_end))?;
        if !keep_size {
            self.size_bytes = self.size_bytes.max(range.end);
        }
        Ok(())
    }

    pub fn truncate(&mut self, size_bytes: u64) -> Result<(), Error> {
        if size_bytes > MAX_FILE_BYTES {
            return Err(Error::FileTooLarge);
        }
        if size_bytes <= self.size_bytes {
            self.free_from(size_bytes.div_ceil(PAGE_BYTES));
            if let Some(page) = self.pages.get_mut(&(size_bytes / PAGE_BYTES)) {
                page[(size_bytes % PAGE_BYTES) as usize..].fill(0);
            }
        }
        self.size_bytes = size_bytes;
        Ok(())
    }

    fn page(&mut self, index: u64, space: &mut Space) -> Result<&mut [u8], Error> {
        // Overwriting must work on a full heap, so the table grows only for a new page.
        if !self.pages.contains_key(&index) {
            self.pages.try_reserve(1).map_err(|_| Error::NoSpace)?;
            self.pages.insert(index, space.copy(&ZEROS)?);
            self.page_end = self.page_end.max(index + 1);
        }
        self.pages.get_mut(&index).map(|page| &mut **page).ok_or(Error::Io)
    }

    fn free_from(&mut self, first: u64) {
        // Whichever is less work: trying each index, or looking at each page.
        if self.page_end.saturating_sub(first) < self.pages.len() as u64 {
            (first..self.page_end).for_each(|index| drop(self.pages.remove(&index)));
        } else {
            self.pages.retain(|&index, _| index < first);
        }
        self.page_end = self.page_end.min(first);
        // `shrink_to_fit` would abort on a full heap.
        let mut smaller = HashMap::default();
        if self.pages.len() <= self.pages.capacity() / 4
            && smaller.try_reserve(self.pages.len()).is_ok()
        {
            smaller.extend(self.pages.drain());
            self.pages = smaller;
        }
    }
}

/// The pages that a range of a file touches, with the part of each.
fn parts(mut range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    core::iter::from_fn(move || {
        if range.is_empty() {
            return None;
        }
        let (index, start) = (range.start / PAGE_BYTES, range.start % PAGE_BYTES);
        let bytes = (PAGE_BYTES - start).min(range.end - range.start);
        range.start += bytes;
        Some((index, start as usize..(start + bytes) as usize))
    })
}
