//! How each kind of parameter is sent, checked, lent to the gate's body and answered.

use alloc::vec::Vec;
use core::ptr::{self, NonNull};

use monitor::window::Terms;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::exchange::{Inbox, Outbox};
#[cfg(feature = "fuzz")]
use crate::fuzz::Parameter;
use crate::loan::{self, Ends, Found};
use crate::{Cross, Fault};

/// An element of a slice that crosses: every bit pattern is a value, and there is no padding.
#[diagnostic::on_unimplemented(
    message = "slices of `{Self}` cannot cross a gate",
    note = "an element must be `Copy` and derive zerocopy's `FromBytes`, `IntoBytes` and `Immutable`"
)]
pub trait Plain: FromBytes + IntoBytes + Immutable + Copy + 'static {}

#[diagnostic::do_not_recommend]
impl<T: FromBytes + IntoBytes + Immutable + Copy + 'static> Plain for T {}

/// A type that a gate may take: a [`Cross`] value, `&str`, a slice of [`Plain`] elements, a
/// [`Source`](crate::Source) or a [`Sink`](crate::Sink). Its items are for the `#[gate]` macro.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot cross a gate",
    label = "the receiver could not check this",
    note = "a gate takes `Cross` values, `&str`, slices of `Plain` elements, `Source` and `&mut Sink`"
)]
pub trait Argument<'call, 'held>: Sized {
    #[doc(hidden)]
    const BYTES: usize;
    #[doc(hidden)]
    #[cfg(feature = "fuzz")]
    const PARAMETER: Parameter;
    /// What the caller keeps until the call returns.
    #[doc(hidden)]
    type Sent;
    /// The callee's checked copy.
    #[doc(hidden)]
    type Held;

    #[doc(hidden)]
    fn send(self, wire: &mut [u8], outbox: &mut Outbox) -> Result<Self::Sent, Fault>;

    #[doc(hidden)]
    fn receive(wire: &[u8], inbox: &'call Inbox) -> Result<Self::Held, Fault>;

    /// Called once.
    #[doc(hidden)]
    fn lend(held: &'held mut Self::Held) -> Self;

    /// Leaves what the body changed where the caller will collect it.
    #[doc(hidden)]
    #[inline(always)]
    fn reply(_held: Self::Held, _inbox: &Inbox) {}

    #[doc(hidden)]
    #[inline(always)]
    fn collect(_sent: Self::Sent, _outbox: &Outbox) -> Result<(), Fault> {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<T: Cross> Argument<'_, '_> for T {
    const BYTES: usize = T::BYTES;
    #[cfg(feature = "fuzz")]
    const PARAMETER: Parameter = Parameter::Value(T::SHAPE);
    type Sent = ();
    type Held = Option<T>;

    #[inline(always)]
    fn send(self, wire: &mut [u8], _: &mut Outbox) -> Result<(), Fault> {
        self.encode(wire);
        Ok(())
    }

    #[inline(always)]
    fn receive(wire: &[u8], _: &Inbox) -> Result<Option<T>, Fault> {
        T::decode(wire).map(Some).ok_or(Fault::Invalid)
    }

    #[inline(always)]
    fn lend(held: &mut Option<T>) -> T {
        held.take().expect("an argument is lent once")
    }
}

/// Where a run of elements is, and how many there are.
#[derive(Clone, Copy, Cross)]
pub(crate) struct Extent {
    pub place: u64,
    pub count: u32,
}

impl Extent {
    #[inline(always)]
    pub fn read(wire: &[u8]) -> Result<Self, Fault> {
        Self::decode(wire).ok_or(Fault::Invalid)
    }

    /// Shares `count` elements with the callee, describes them in `wire` and returns their place.
    ///
    /// # Safety
    ///
    /// The elements must be the callee's to use on those terms until the call returns.
    #[inline(always)]
    pub unsafe fn share<T>(
        first: *const T,
        count: usize,
        terms: Terms,
        wire: &mut [u8],
        outbox: &mut Outbox,
    ) -> Result<u64, Fault> {
        let (first, bytes) = (first.cast(), count * size_of::<T>());
        // SAFETY: the caller vouches for the elements.
        let place = unsafe {
            match outbox.lend(first, bytes, terms, 0)? {
                Some(place) => place,
                None => outbox.share(first, bytes)?,
            }
        };
        Self { place, count: count.try_into().or(Err(Fault::TooLarge))? }.encode(wire);
        Ok(place)
    }
}

/// A slice as the callee holds it: across a wall, a copy or a loan that the caller cannot change.
pub struct HeldSlice<T> {
    shared: *mut [T],
    ends: Ends,
    copy: Option<Vec<T>>,
}

impl<T: Plain> HeldSlice<T> {
    #[inline(always)]
    fn receive(wire: &[u8], inbox: &Inbox, terms: Terms) -> Result<Self, Fault> {
        let Extent { place, count } = Extent::read(wire)?;
        let (count, bytes) = (count as usize, count as usize * size_of::<T>());
        let Found { first, ends, .. } = inbox.find(place, bytes, terms, 0)?;
        let shared = ptr::slice_from_raw_parts_mut(first.cast::<T>(), count);
        let is_all_lent =
            || loan::is_lent(place) && !ends.are_apart() && first.cast::<T>().is_aligned();
        if !inbox.walled() || is_all_lent() {
            return Ok(Self { shared, ends, copy: None });
        }
        let mut copy = Vec::<T>::new();
        copy.try_reserve_exact(count).or(Err(Fault::OutOfMemory))?;
        // SAFETY: `find` proved the source, the vector has the room, and any bytes are a `T`.
        unsafe {
            ends.read(first, copy.as_mut_ptr().cast(), bytes);
            copy.set_len(count);
        }
        Ok(Self { shared, ends, copy: Some(copy) })
    }

    #[inline(always)]
    fn items(&mut self) -> *mut [T] {
        self.copy.as_deref_mut().map_or(self.shared, ptr::from_mut)
    }
}

impl<'held, T: Plain> Argument<'_, 'held> for &'held [T] {
    const BYTES: usize = <Extent as Cross>::BYTES;
    #[cfg(feature = "fuzz")]
    const PARAMETER: Parameter = Parameter::Slice(size_of::<T>());
    type Sent = ();
    type Held = HeldSlice<T>;

    #[inline(always)]
    fn send(self, wire: &mut [u8], outbox: &mut Outbox) -> Result<(), Fault> {
        // SAFETY: the gate's caller lends the slice for the whole call.
        unsafe { Extent::share(self.as_ptr(), self.len(), Terms::Slice, wire, outbox).map(drop) }
    }

    #[inline(always)]
    fn receive(wire: &[u8], inbox: &Inbox) -> Result<Self::Held, Fault> {
        HeldSlice::receive(wire, inbox, Terms::Slice)
    }

    #[inline(always)]
    fn lend(held: &'held mut Self::Held) -> Self {
        // SAFETY: this is the private copy, a loan, or the slice of a trusted caller that is waiting.
        unsafe { &*held.items() }
    }
}

impl<'held, T: Plain> Argument<'_, 'held> for &'held mut [T] {
    const BYTES: usize = <Extent as Cross>::BYTES;
    #[cfg(feature = "fuzz")]
    const PARAMETER: Parameter = Parameter::MutableSlice(size_of::<T>());
    type Sent = (NonNull<[T]>, u64);
    type Held = HeldSlice<T>;

    #[inline(always)]
    fn send(self, wire: &mut [u8], outbox: &mut Outbox) -> Result<Self::Sent, Fault> {
        let items = NonNull::from(self);
        // SAFETY: the gate's caller lends the slice for the whole call.
        Ok((items, unsafe {
            Extent::share(
                items.as_ptr().cast::<T>(),
                items.len(),
                Terms::MutableSlice,
                wire,
                outbox,
            )?
        }))
    }

    #[inline(always)]
    fn receive(wire: &[u8], inbox: &Inbox) -> Result<Self::Held, Fault> {
        HeldSlice::receive(wire, inbox, Terms::MutableSlice)
    }

    #[inline(always)]
    fn lend(held: &'held mut Self::Held) -> Self {
        // SAFETY: this is the private copy, a loan, or the slice of a trusted caller that lent it mutably.
        unsafe { &mut *held.items() }
    }

    #[inline(always)]
    fn reply(held: Self::Held, inbox: &Inbox) {
        if let Some(copy) = held.copy {
            let bytes = copy.as_bytes();
            // SAFETY: `receive` found this many bytes, in exchange space or on a writable loan.
            unsafe { held.ends.write(held.shared.cast(), bytes.as_ptr(), bytes.len()) };
            inbox.changed(held.shared.cast(), bytes.len());
        }
    }

    #[inline(always)]
    fn collect((items, place): Self::Sent, outbox: &Outbox) -> Result<(), Fault> {
        if !outbox.walled() {
            return Ok(());
        }
        let (first, bytes) = (items.as_ptr().cast(), items.len() * size_of::<T>());
        // SAFETY: `send` reserved the place for this slice, which is still lent, and any bytes are a `T`.
        unsafe {
            match loan::is_lent(place) {
                true => outbox.collect_ends(loan::exchanged(place), first, bytes, bytes),
                false => outbox.read(place, first, bytes),
            }
        }
    }
}

impl<'held> Argument<'_, 'held> for &'held str {
    const BYTES: usize = <Extent as Cross>::BYTES;
    #[cfg(feature = "fuzz")]
    const PARAMETER: Parameter = Parameter::Slice(1);
    type Sent = ();
    type Held = HeldSlice<u8>;

    #[inline(always)]
    fn send(self, wire: &mut [u8], outbox: &mut Outbox) -> Result<(), Fault> {
        self.as_bytes().send(wire, outbox)
    }

    #[inline(always)]
    fn receive(wire: &[u8], inbox: &Inbox) -> Result<Self::Held, Fault> {
        let mut held = HeldSlice::receive(wire, inbox, Terms::Slice)?;
        // SAFETY: across a wall this is the private copy or a loan.
        if inbox.walled() && str::from_utf8(unsafe { &*held.items() }).is_err() {
            return Err(Fault::Invalid);
        }
        Ok(held)
    }

    #[inline(always)]
    fn lend(held: &'held mut Self::Held) -> Self {
        // SAFETY: a copy or a loan was checked, and a trusted caller sent a `str`.
        unsafe { str::from_utf8_unchecked(&*held.items()) }
    }
}
