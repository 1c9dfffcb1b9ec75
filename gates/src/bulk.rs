//! One-way views of bulk data. Neither lets the callee look twice, so neither needs a private copy.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::{Bound, RangeBounds};
use core::ptr::NonNull;

use abi::layout::EXCHANGE_SLOT_BYTES;
use monitor::window::Terms;

use crate::argument::Extent;
use crate::exchange::{Inbox, Outbox};
#[cfg(feature = "fuzz")]
use crate::fuzz::Parameter;
use crate::loan::{self, Ends, Found};
use crate::{Argument, Cross, Fault, Plain};

/// Bytes that the callee can only copy out. Two copies of the same part may differ.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    first: *const u8,
    length: usize,
    ends: Ends,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Source<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { first: bytes.as_ptr(), length: bytes.len(), ends: Ends::NONE, borrow: PhantomData }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The part that lies within `range`, which may reach past the end.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1).min(self.length),
            Bound::Excluded(&end) => end.min(self.length),
            Bound::Unbounded => self.length,
        };
        let start = match range.start_bound() {
            Bound::Included(&start) => start.min(end),
            Bound::Excluded(&before) => before.saturating_add(1).min(end),
            Bound::Unbounded => 0,
        };
        Self { first: self.first.wrapping_add(start), length: end - start, ..*self }
    }

    /// Copies as much as fits into `buffer`, and returns how much that is.
    #[inline]
    pub fn copy_to(&self, buffer: &mut [u8]) -> usize {
        let bytes = self.length.min(buffer.len());
        // SAFETY: the source is readable for its lifetime, and `buffer` is borrowed exclusively.
        unsafe { self.ends.read(self.first, buffer.as_mut_ptr(), bytes) };
        bytes
    }

    /// For one that is in pieces, and has to be passed on in one.
    #[cold]
    fn to_vec(self) -> Result<Vec<u8>, Fault> {
        let mut whole = Vec::new();
        whole.try_reserve_exact(self.length).or(Err(Fault::OutOfMemory))?;
        whole.resize(self.length, 0);
        self.copy_to(&mut whole);
        Ok(whole)
    }
}

impl<'call> Argument<'call, '_> for Source<'call> {
    const BYTES: usize = <Extent as Cross>::BYTES;
    #[cfg(feature = "fuzz")]
    const PARAMETER: Parameter = Parameter::Slice(1);
    type Sent = Option<Vec<u8>>;
    type Held = Self;

    #[inline(always)]
    fn send(self, wire: &mut [u8], outbox: &mut Outbox) -> Result<Self::Sent, Fault> {
        if !self.ends.are_apart() {
            // SAFETY: the gate's caller lends the source for the whole call.
            unsafe { Extent::share(self.first, self.length, Terms::Source, wire, outbox)? };
            return Ok(None);
        }
        core::hint::cold_path();
        let count = self.length as u32;
        if !outbox.walled() {
            let whole = self.to_vec()?;
            Extent { place: whole.as_ptr() as u64, count }.encode(wire);
            return Ok(Some(whole));
        }
        let place = outbox.reserve(self.length)?;
        for (offset, piece, bytes) in self.ends.pieces(self.first, self.length) {
            // SAFETY: the piece is part of the source, all of which has room there.
            unsafe { outbox.write(place + offset as u64, piece, bytes)? };
        }
        Extent { place, count }.encode(wire);
        Ok(None)
    }

    #[inline(always)]
    fn receive(wire: &[u8], inbox: &'call Inbox) -> Result<Self, Fault> {
        let Extent { place, count } = Extent::read(wire)?;
        let length = count as usize;
        let Found { first, ends, .. } = inbox.find(place, length, Terms::Source, 0)?;
        Ok(Self { first, length, ends, borrow: PhantomData })
    }

    #[inline(always)]
    fn lend(held: &mut Self) -> Self {
        *held
    }
}

/// Room that the callee can only append to. Its old contents never cross, and only what is
/// appended comes back. Across a wall, one call is offered at most 16 MiB of it. Room that is lent
/// is zeroed first.
#[repr(C)]
pub struct Sink<'a, T = u8> {
    /// May be unaligned.
    next: *mut T,
    room: usize,
    length: usize,
    ends: Ends,
    borrow: PhantomData<&'a mut [T]>,
}

const OFFERED_BYTES: usize = EXCHANGE_SLOT_BYTES as usize / 4;

/// In exchange space a sink is a word and then its room. The word is its length on the way in, and
/// the number of elements appended on the way back.
const HEADER_BYTES: usize = size_of::<usize>();

impl<'a, T: Plain> Sink<'a, T> {
    #[inline]
    pub fn new(buffer: &'a mut [T]) -> Self {
        let (next, room) = (buffer.as_mut_ptr(), buffer.len());
        Self { next, room, length: 0, ends: Ends::NONE, borrow: PhantomData }
    }

    /// How many elements have been appended.
    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// How many more fit.
    #[inline]
    pub fn room(&self) -> usize {
        self.room
    }

    /// Appends `item` if there is room, and says whether there was.
    #[inline]
    pub fn push(&mut self, item: T) -> bool {
        self.extend(&[item]) == 1
    }

    /// Appends as many of `items` as fit, and returns how many that is.
    #[inline]
    pub fn extend(&mut self, items: &[T]) -> usize {
        let count = items.len().min(self.room);
        // SAFETY: there is room for `count` elements at `next`, which no reference can alias.
        unsafe { self.ends.write(self.next.cast(), items.as_ptr().cast(), count * size_of::<T>()) };
        self.advance(count);
        count
    }

    #[inline(always)]
    fn advance(&mut self, count: usize) {
        self.next = self.next.wrapping_add(count);
        self.room -= count;
        self.length += count;
    }
}

/// A sink as the callee holds it.
pub enum HeldSink<'call, T> {
    /// The sink of a caller behind no wall.
    Lent(NonNull<Sink<'call, T>>),
    Exchanged {
        sink: Sink<'call, T>,
        header: *mut usize,
        offered: usize,
    },
}

impl<'call, 'held, T: Plain> Argument<'call, 'held> for &'held mut Sink<'call, T> {
    const BYTES: usize = <Extent as Cross>::BYTES;
    #[cfg(feature = "fuzz")]
    const PARAMETER: Parameter = Parameter::Sink(size_of::<T>());
    type Sent = (NonNull<Sink<'call, T>>, u64, usize);
    type Held = HeldSink<'call, T>;

    #[inline(always)]
    fn send(self, wire: &mut [u8], outbox: &mut Outbox) -> Result<Self::Sent, Fault> {
        let (offered, length) = (self.room.min(OFFERED_BYTES / size_of::<T>().max(1)), self.length);
        let (first, bytes) = (self.next.cast::<u8>(), offered * size_of::<T>());
        let (is_whole, sink) = (!self.ends.are_apart(), NonNull::from(self));
        let mut place = sink.as_ptr() as u64;
        if outbox.walled() {
            // SAFETY: the gate's caller lends the room for the whole call.
            let lent =
                is_whole.then(|| unsafe { outbox.lend(first, bytes, Terms::Sink, HEADER_BYTES) });
            place = match lent.transpose()?.flatten() {
                Some(place) => place,
                None => outbox.reserve(HEADER_BYTES + bytes)?,
            };
            // SAFETY: `length` is one word, and the reservation starts with room for it.
            unsafe {
                outbox.write(loan::exchanged(place), (&raw const length).cast(), HEADER_BYTES)?
            };
        }
        Extent { place, count: offered as u32 }.encode(wire);
        Ok((sink, place, offered))
    }

    #[inline(always)]
    fn receive(wire: &[u8], inbox: &'call Inbox) -> Result<Self::Held, Fault> {
        let Extent { place, count } = Extent::read(wire)?;
        let offered = count as usize;
        let Found { header, first, ends } =
            inbox.find(place, offered * size_of::<T>(), Terms::Sink, HEADER_BYTES)?;
        if !inbox.walled() {
            return NonNull::new(header.cast()).map(HeldSink::Lent).ok_or(Fault::Invalid);
        }
        let header = header.cast::<usize>();
        // SAFETY: `find` proved that the header lies in exchange space.
        let length = unsafe { header.read_unaligned() };
        if length > isize::MAX as usize {
            return Err(Fault::Invalid);
        }
        Ok(HeldSink::Exchanged {
            sink: Sink { next: first.cast(), room: offered, length, ends, borrow: PhantomData },
            header,
            offered,
        })
    }

    #[inline(always)]
    fn lend(held: &'held mut Self::Held) -> Self {
        match held {
            // SAFETY: a trusted caller lent this sink mutably, and is waiting.
            HeldSink::Lent(sink) => unsafe { sink.as_mut() },
            HeldSink::Exchanged { sink, .. } => sink,
        }
    }

    #[inline(always)]
    fn reply(held: Self::Held, inbox: &Inbox) {
        if let HeldSink::Exchanged { sink, header, offered } = held {
            let appended = offered.saturating_sub(sink.room);
            // SAFETY: `receive` located the header in exchange space.
            unsafe { header.write_unaligned(appended) };
            inbox.changed(header.cast(), HEADER_BYTES + appended * size_of::<T>());
        }
    }

    #[inline(always)]
    fn collect((mut sink, place, offered): Self::Sent, outbox: &Outbox) -> Result<(), Fault> {
        if !outbox.walled() {
            return Ok(());
        }
        let (mut appended, header) = (0usize, loan::exchanged(place));
        // SAFETY: `send` reserved the header at this place.
        unsafe { outbox.read(header, (&raw mut appended).cast(), HEADER_BYTES)? };
        if appended > offered {
            return Err(Fault::Invalid);
        }
        // SAFETY: the sink is still lent, both it and the reservation have room for `offered`
        // elements, and any bytes are a `T`.
        unsafe {
            let sink = sink.as_mut();
            let (room, first) = (header + HEADER_BYTES as u64, sink.next.cast::<u8>());
            let bytes = appended * size_of::<T>();
            if loan::is_lent(place) {
                outbox.collect_ends(room, first, offered * size_of::<T>(), bytes)?;
            } else if sink.ends.are_apart() {
                core::hint::cold_path();
                for (offset, piece, bytes) in sink.ends.pieces(first, bytes) {
                    outbox.read(room + offset as u64, piece, bytes)?;
                }
            } else {
                outbox.read(room, first, bytes)?;
            }
            sink.advance(appended);
        }
        Ok(())
    }
}
