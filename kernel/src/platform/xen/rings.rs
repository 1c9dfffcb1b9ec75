//! Rings in a page that another domain can change at any moment.
//!
//! Each keeps its own index privately, and takes an impossible index of the other side's for no
//! progress at all.

use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicU32, fence};

use abi::layout::PAGE_BYTES;

/// A shared page. Each access is checked against its size.
#[derive(Clone, Copy)]
pub struct Page(*mut u8);

// SAFETY: the page is reached only by copies and atomic words.
unsafe impl Send for Page {}

impl Page {
    /// # Safety
    /// An aligned page stays mapped there for as long as this is used, and no reference to it exists.
    pub const unsafe fn at(address: *mut u8) -> Self {
        Self(address)
    }

    #[inline]
    fn pointer(self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(offset + bytes <= PAGE_BYTES as usize, "an access leaves its shared page");
        self.0.wrapping_add(offset)
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU32 {
        let pointer = self.pointer(offset, size_of::<u32>()).cast::<u32>();
        assert!(pointer.is_aligned());
        // SAFETY: the word is mapped and aligned.
        unsafe { AtomicU32::from_ptr(pointer) }
    }

    #[inline]
    pub fn write(self, offset: usize, bytes: &[u8]) {
        // SAFETY: the destination is in the page, to which no reference exists.
        unsafe { self.pointer(offset, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    #[inline]
    pub fn read(self, offset: usize, buffer: &mut [u8]) {
        // SAFETY: the source is in the page, to which no reference exists.
        unsafe { self.pointer(offset, buffer.len()).copy_to(buffer.as_mut_ptr(), buffer.len()) }
        // The compiler must use the copy, and not read the page again.
        core::hint::black_box(buffer);
    }
}

/// Where one direction of a [`Duplex`] lies in its page.
#[derive(Clone, Copy)]
pub struct Lane {
    pub data: usize,
    /// A power of two.
    pub bytes: u32,
    /// The consumer's index, which the producer's follows.
    pub indices: usize,
}

impl Lane {
    /// The offsets in the page of `count` bytes from an index on, as at most two runs.
    fn runs(self, index: u32, count: usize) -> [(usize, usize); 2] {
        let start = (index % self.bytes) as usize;
        let first = count.min(self.bytes as usize - start);
        [(self.data + start, first), (self.data, count - first)]
    }
}

/// A stream of bytes each way, as the console and xenstore have (`io/console.h`, `io/xs_wire.h`).
pub struct Duplex {
    pub page: Page,
    incoming: Lane,
    outgoing: Lane,
    received: u32,
    sent: u32,
}

impl Duplex {
    pub fn new(page: Page, incoming: Lane, outgoing: Lane) -> Self {
        let received = page.word(incoming.indices).load(Acquire);
        let sent = page.word(outgoing.indices + 4).load(Acquire);
        Self { page, incoming, outgoing, received, sent }
    }

    #[inline]
    pub fn available(&self) -> usize {
        let count = self.page.word(self.incoming.indices + 4).load(Acquire);
        let count = count.wrapping_sub(self.received);
        if count > self.incoming.bytes { 0 } else { count as usize }
    }

    pub fn room(&self) -> usize {
        let unread = self.sent.wrapping_sub(self.page.word(self.outgoing.indices).load(Acquire));
        self.outgoing.bytes.saturating_sub(unread) as usize
    }

    pub fn is_drained(&self) -> bool {
        self.room() == self.outgoing.bytes as usize
    }

    /// Returns how many bytes there were.
    pub fn receive(&mut self, buffer: &mut [u8]) -> usize {
        let count = self.available().min(buffer.len());
        let [(first, split), (second, _)] = self.incoming.runs(self.received, count);
        self.page.read(first, &mut buffer[..split]);
        self.page.read(second, &mut buffer[split..count]);
        self.received = self.received.wrapping_add(count as u32);
        self.page.word(self.incoming.indices).store(self.received, Release);
        count
    }

    /// Returns how many bytes fitted.
    pub fn send(&mut self, bytes: &[u8]) -> usize {
        let count = self.room().min(bytes.len());
        let [(first, split), (second, _)] = self.outgoing.runs(self.sent, count);
        self.page.write(first, &bytes[..split]);
        self.page.write(second, &bytes[split..count]);
        self.sent = self.sent.wrapping_add(count as u32);
        self.page.word(self.outgoing.indices + 4).store(self.sent, Release);
        count
    }
}

/// Slots in a [`Requests`] ring whose entries take from 8 to 15 bytes.
pub const SLOTS: usize = 256;

const REQUESTS_PRODUCED: usize = 0;
const REQUEST_EVENT: usize = 4;
const RESPONSES_PRODUCED: usize = 8;
const RESPONSE_EVENT: usize = 12;
const FIRST_ENTRY: usize = 64;

/// The front end of a ring of requests and responses (`io/ring.h`), each of `WORDS` 16-bit words.
pub struct Requests<const WORDS: usize> {
    page: Page,
    // These run freely and wrap.
    pushed: u32,
    published: u32,
    popped: u32,
}

impl<const WORDS: usize> Requests<WORDS> {
    /// `page` holds zeros.
    pub fn new(page: Page) -> Self {
        const { assert!(4 <= WORDS && WORDS < 8) };
        page.word(REQUEST_EVENT).store(1, Release);
        page.word(RESPONSE_EVENT).store(1, Release);
        Self { page, pushed: 0, published: 0, popped: 0 }
    }

    fn entry(index: u32) -> usize {
        FIRST_ENTRY + index as usize % SLOTS * WORDS * 2
    }

    /// The caller keeps at most [`SLOTS`] requests unanswered.
    pub fn push(&mut self, request: [u16; WORDS]) {
        self.page.write(Self::entry(self.pushed), request.map(u16::to_le_bytes).as_flattened());
        self.pushed = self.pushed.wrapping_add(1);
    }

    /// Shows the back end what has been pushed, and returns whether it wants an event for that.
    pub fn publish(&mut self) -> bool {
        let (old, new) = (self.published, self.pushed);
        self.published = new;
        self.page.word(REQUESTS_PRODUCED).store(new, SeqCst);
        new.wrapping_sub(self.page.word(REQUEST_EVENT).load(SeqCst)) < new.wrapping_sub(old)
    }

    pub fn has_response(&self) -> bool {
        let count = self.page.word(RESPONSES_PRODUCED).load(Acquire).wrapping_sub(self.popped);
        (1..=self.published.wrapping_sub(self.popped)).contains(&count)
    }

    /// The next response, and the slot that it was in.
    pub fn pop(&mut self) -> Option<(usize, [u16; WORDS])> {
        if !self.has_response() {
            return None;
        }
        let (mut words, slot) = ([[0; 2]; WORDS], self.popped as usize % SLOTS);
        self.page.read(Self::entry(self.popped), words.as_flattened_mut());
        self.popped = self.popped.wrapping_add(1);
        Some((slot, words.map(u16::from_le_bytes)))
    }

    /// Asks for an event at the next response. False if one is there already, so that none may come.
    pub fn request_event(&mut self) -> bool {
        self.page.word(RESPONSE_EVENT).store(self.popped.wrapping_add(1), Release);
        fence(SeqCst);
        !self.has_response()
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::boxed::Box;

    use super::*;

    const LEFT: Lane = Lane { data: 0, bytes: 8, indices: 64 };
    const RIGHT: Lane = Lane { data: 8, bytes: 8, indices: 72 };

    fn page() -> Page {
        // SAFETY: the page is leaked, and aligned for every word in it.
        unsafe { Page::at(Box::into_raw(Box::new([0u32; 1024])).cast()) }
    }

    #[test]
    fn bytes_cross_the_end_of_the_ring_and_of_the_indices() {
        let page = page();
        [64, 68].into_iter().for_each(|index| page.word(index).store(u32::MAX - 2, SeqCst));
        let (mut front, mut back) =
            (Duplex::new(page, RIGHT, LEFT), Duplex::new(page, LEFT, RIGHT));
        assert_eq!(front.send(b"0123456789"), 8);
        let mut buffer = [0; 16];
        assert_eq!(back.receive(&mut buffer), 8);
        assert_eq!(&buffer[..8], b"01234567");
        assert!(front.is_drained());
    }

    #[test]
    fn an_impossible_index_moves_no_bytes() {
        let page = page();
        let mut front = Duplex::new(page, RIGHT, LEFT);
        page.word(76).store(9, SeqCst);
        page.word(64).store(1, SeqCst);
        assert_eq!((front.receive(&mut [0; 16]), front.send(b"x")), (0, 0));
        page.word(76).store(8, SeqCst);
        assert_eq!(front.receive(&mut [0; 16]), 8);
    }

    #[test]
    fn a_back_end_cannot_answer_more_than_it_was_asked() {
        let page = page();
        let mut ring = Requests::<4>::new(page);
        ring.push([1, 2, 3, 4]);
        assert!(ring.publish());
        ring.push([5, 6, 7, 8]);
        assert!(!ring.publish(), "the back end has not asked for another event");
        page.word(RESPONSES_PRODUCED).store(3, SeqCst);
        assert_eq!(ring.pop(), None);
        page.word(RESPONSES_PRODUCED).store(1, SeqCst);
        assert!(!ring.request_event());
        assert_eq!((ring.pop(), ring.pop()), (Some((0, [1, 2, 3, 4])), None));
        page.word(RESPONSES_PRODUCED).store(0, SeqCst);
        assert_eq!(ring.pop(), None);
    }
}
