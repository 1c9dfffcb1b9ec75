//! Gives a frame a ring-0 address for a moment. Keys ignore such an address, so none may last.

use core::arch::x86_64::{__m128i, _mm_set1_epi64x};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use abi::layout::PAGE_BYTES;

use super::Page;
use super::entry::Entry;
use super::tables::{self, Slot};

/// Aliases that can be live together have different places.
#[derive(Clone, Copy)]
pub enum Place {
    Target,
    Source,
    /// Outside the lock on the tables, where a fault may need the two above.
    Transfer,
    /// The table of this level that a fork is filling.
    Table(u32),
}

static PLACES: [Page; 6] = [const { Page::new() }; 6];

pub fn pages() -> impl Iterator<Item = u64> {
    PLACES.iter().map(Page::address)
}

pub struct Alias(u64);

impl Alias {
    #[inline]
    pub fn new(place: Place, frame: u64) -> Self {
        let index = match place {
            Place::Target => 0,
            Place::Source => 1,
            Place::Transfer => 2,
            Place::Table(level) => 2 + level as usize,
        };
        let page = PLACES[index].address();
        Slot::of(1, page).set(Entry::monitor_data().backed_by(frame));
        // The compiler cannot see that the store above decides what the page holds.
        compiler_fence(SeqCst);
        Self(page)
    }

    pub fn start<T>(&self) -> *mut T {
        self.0 as *mut T
    }
}

impl Drop for Alias {
    #[inline]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        Slot::of(1, self.0).set(Entry::UNMAPPED);
        tables::flush(self.0);
    }
}

/// Under TCG these stores are several times faster than a string instruction.
#[inline]
fn write(frame: u64, vector: impl Fn(usize) -> __m128i) {
    let target = Alias::new(Place::Target, frame);
    for index in 0..PAGE_BYTES as usize / size_of::<__m128i>() {
        // SAFETY: the page is mapped to a frame to which no reference exists.
        unsafe { target.start::<__m128i>().add(index).write_volatile(vector(index)) };
    }
}

/// Fills a frame with one word.
pub fn fill(frame: u64, word: u64) {
    // SAFETY: x86-64 has SSE2.
    write(frame, |_| unsafe { _mm_set1_epi64x(word as i64) });
}

pub fn copy(from: u64, to: u64) {
    let source = Alias::new(Place::Source, from);
    // SAFETY: the index is within the page, which is mapped.
    write(to, |index| unsafe { source.start::<__m128i>().add(index).read_volatile() });
}
