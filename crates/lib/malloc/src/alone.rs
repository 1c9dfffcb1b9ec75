//! Blocks that are mappings of their own, after one page that says how long they are.

use crate::pages::{self, PAGE_BYTES};
use crate::{Error, Result};

/// With a block's address and size, it makes a word that is unlikely to be there by chance.
const MARK: usize = 0xca15_50a1_a110_ca7e;

/// It lies just before the block.
#[derive(Clone, Copy)]
struct Header {
    bytes: usize,
    check: usize,
}

fn header(block: usize) -> *mut Header {
    (block as *mut Header).wrapping_sub(1)
}

/// # Safety
///
/// The page before `block` is its own.
unsafe fn label(block: usize, bytes: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { header(block).write(Header { bytes, check: MARK ^ block ^ bytes }) };
    block
}

fn in_pages(bytes: usize) -> Result<usize> {
    let is_possible = isize::try_from(bytes).is_ok();
    is_possible.then(|| bytes.max(1).next_multiple_of(PAGE_BYTES)).ok_or(Error::OutOfMemory)
}

pub fn allocate(bytes: usize, align_bytes: usize) -> Result<usize> {
    let (bytes, align_bytes) = (in_pages(bytes)?, in_pages(align_bytes)?);
    let start = pages::map_anywhere(bytes + align_bytes)?;
    let block = (start + PAGE_BYTES).next_multiple_of(align_bytes);
    // SAFETY: all of it is in the new mapping, and the block and its header stay.
    unsafe {
        pages::unmap(start, block - PAGE_BYTES - start);
        pages::unmap(block + bytes, start + align_bytes - block);
        Ok(label(block, bytes))
    }
}

/// # Safety
///
/// If `block` starts a page, reading before it may fault.
#[cold]
pub unsafe fn bytes(block: usize) -> Result<usize> {
    // SAFETY: the caller's promise.
    let read = || unsafe { header(block).read_volatile() };
    let header = block.is_multiple_of(PAGE_BYTES).then(read);
    header.filter(|it| it.check == MARK ^ block ^ it.bytes).map(|it| it.bytes).ok_or(Error::NotLive)
}

/// # Safety
///
/// As for [`bytes`], and nothing uses the block again.
pub unsafe fn free(block: usize) -> Result<()> {
    // SAFETY: the caller's promise, and the header says that the pages are a block's.
    unsafe { bytes(block).map(|bytes| pages::unmap(block - PAGE_BYTES, PAGE_BYTES + bytes)) }
}

/// # Safety
///
/// As for [`free`], if it succeeds.
pub unsafe fn resize(block: usize, new_bytes: usize) -> Result<usize> {
    // SAFETY: as in `free`. The header's page moves with the block.
    unsafe {
        let (old_bytes, new_bytes) = (bytes(block)?, in_pages(new_bytes)?);
        if old_bytes == new_bytes {
            return Ok(block);
        }
        let start =
            pages::remap(block - PAGE_BYTES, PAGE_BYTES + old_bytes, PAGE_BYTES + new_bytes)?;
        Ok(label(start + PAGE_BYTES, new_bytes))
    }
}
