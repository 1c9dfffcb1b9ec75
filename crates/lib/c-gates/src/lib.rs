//! Checks C's arguments on their way to a gate, and lays out its results for C.
//!
//! `xtask/bindings` generates a shim for each gate that C calls, from these parts. A shim names no
//! type: the gate's signature supplies them, and values are made by [`Cross::decode`], as at a wall.
//! Addresses come as numbers, since the header passes every argument in one array of words.

#![no_std]

mod shape;
mod window;

use core::ptr::{NonNull, with_exposed_provenance_mut as pointer};

use gates::{Cross, Plain};
pub use gates::{Fault, Sink, Source};
pub use shape::Shape;

/// A `caisson_status`, as caisson.h numbers them.
pub type Status = u32;

const OK: Status = 0;
const ERROR: Status = 5;
/// Those with the statuses from 1 up.
const FAULTS: [Fault; 4] = [Fault::Crashed, Fault::Invalid, Fault::TooLarge, Fault::OutOfMemory];

/// The status of a call, which `call` gives unless an argument fails its check.
#[inline(always)]
pub fn status(call: impl FnOnce() -> Result<Status, Fault>) -> Status {
    call().unwrap_or_else(|fault| {
        FAULTS.iter().position(|known| *known == fault).map_or(ERROR, |index| index as Status + 1)
    })
}

/// The argument at `address`, whose encoding takes `BYTES`.
///
/// # Safety
/// `address` is null, or a value of `shape` is readable there.
#[inline]
pub unsafe fn value<T: Cross, const BYTES: usize>(
    address: usize,
    shape: &Shape,
) -> Result<T, Fault> {
    const { assert!(T::BYTES == BYTES, "the C header describes another type than the gate's") };
    let mut wire = [0; BYTES];
    if BYTES > 0 {
        let value = NonNull::new(pointer(address)).ok_or(Fault::Invalid)?;
        // SAFETY: the caller's promise.
        unsafe { shape.read(value.as_ptr(), &mut wire) }.ok_or(Fault::Invalid)?;
    }
    T::decode(&wire).ok_or(Fault::Invalid)
}

/// A buffer that C lends for one call.
pub struct Loan {
    pub address: usize,
    pub count: usize,
    pub each_bytes: usize,
    pub mutable: bool,
}

/// Refuses buffers that cannot be Rust's slices: null, endless, or overlapping a mutable one.
#[inline(always)]
pub fn check_loans(loans: &[Loan]) -> Result<(), Fault> {
    let end = |loan: &Loan| {
        let bytes = loan.count.checked_mul(loan.each_bytes).filter(|&it| it <= isize::MAX as usize);
        bytes.and_then(|bytes| loan.address.checked_add(bytes)).ok_or(Fault::TooLarge)
    };
    for (index, loan) in loans.iter().enumerate().filter(|(_, loan)| loan.count > 0) {
        let own_end = end(loan)?;
        if loan.address == 0 {
            return Err(Fault::Invalid);
        }
        for other in loans[..index].iter().filter(|other| loan.mutable || other.mutable) {
            if loan.address.max(other.address) < own_end.min(end(other)?) {
                return Err(Fault::Invalid);
            }
        }
    }
    Ok(())
}

#[inline(always)]
fn elements<T, const EACH_BYTES: usize>(address: usize, count: usize) -> Result<*mut [T], Fault> {
    const {
        assert!(size_of::<T>() == EACH_BYTES, "the C header describes another type than the gate's")
    };
    let first: *mut T = if count == 0 { core::ptr::dangling_mut() } else { pointer(address) };
    first
        .is_aligned()
        .then(|| core::ptr::slice_from_raw_parts_mut(first, count))
        .ok_or(Fault::Invalid)
}

/// # Safety
/// The buffer has passed [`check_loans`], and is readable for as long as the result is used.
#[inline(always)]
pub unsafe fn slice<'a, T: Plain, const EACH_BYTES: usize>(
    address: usize,
    count: usize,
) -> Result<&'a [T], Fault> {
    // SAFETY: the caller's promise, and any bytes are a `T`.
    Ok(unsafe { &*elements::<T, EACH_BYTES>(address, count)? })
}

/// # Safety
/// As for [`slice()`], and the buffer is writable.
#[inline(always)]
pub unsafe fn slice_mut<'a, T: Plain, const EACH_BYTES: usize>(
    address: usize,
    count: usize,
) -> Result<&'a mut [T], Fault> {
    // SAFETY: the caller's promise, and any bytes are a `T`.
    Ok(unsafe { &mut *elements::<T, EACH_BYTES>(address, count)? })
}

/// # Safety
/// As for [`slice()`].
#[inline(always)]
pub unsafe fn text<'a>(address: usize, bytes: usize) -> Result<&'a str, Fault> {
    // SAFETY: the caller's promise.
    str::from_utf8(unsafe { slice::<u8, 1>(address, bytes)? }).map_err(|_| Fault::Invalid)
}

/// Where C wants a result whose encoding takes `BYTES`. It may pass null to do without.
pub struct Output<const BYTES: usize>(pub usize, pub &'static Shape);

impl<const BYTES: usize> Output<BYTES> {
    /// # Safety
    /// The address is null, or a value of the shape is writable there.
    #[inline]
    pub unsafe fn put<T: Cross>(self, value: T) -> Status {
        // SAFETY: the caller's promise.
        unsafe { self.write(&Self::encode(value)) };
        OK
    }

    /// Stores a gate's error, and says which fault it is, if it is one.
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[cold]
    pub unsafe fn put_error<E: Cross + From<Fault>>(self, error: E) -> Status {
        let wire = Self::encode(error);
        // SAFETY: the caller's promise.
        unsafe { self.write(&wire) };
        // An error type that folds faults together may use the same value for causes of its own.
        let faults = FAULTS.map(|fault| Self::encode(E::from(fault)));
        let distinct = (1..faults.len()).all(|index| !faults[..index].contains(&faults[index]));
        let index = faults.iter().position(|fault| distinct && *fault == wire);
        index.map_or(ERROR, |index| index as Status + 1)
    }

    #[inline]
    fn encode<T: Cross>(value: T) -> [u8; BYTES] {
        const { assert!(T::BYTES == BYTES, "the C header describes another type than the gate's") };
        let mut wire = [0; BYTES];
        value.encode(&mut wire);
        wire
    }

    #[inline]
    unsafe fn write(self, wire: &[u8; BYTES]) {
        if self.0 != 0 {
            // SAFETY: the caller's promise. It cannot fail, as `wire` came from a value.
            unsafe { self.1.write(wire, pointer(self.0)) };
        }
    }
}
