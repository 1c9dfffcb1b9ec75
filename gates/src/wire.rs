//! The calling convention between link units, for the code that the macros generate.
//!
//! A call carries [`ARGUMENT_BYTES`] in five registers and brings [`RESULT_BYTES`] back in two. Larger
//! arguments, and the room for a larger result, are in exchange space, and the registers say where.

pub use abi::plan::Edge;

#[cfg(caisson)]
pub use crate::c_call::CCall;
pub use crate::c_call::ThreadState;
pub use crate::exchange::{Inbox, Outbox};
use crate::{Cross, Fault};

pub const ARGUMENT_BYTES: usize = 40;
pub const RESULT_BYTES: usize = 15;

pub type Words = [u64; 5];

/// A trampoline, as its caller sees it.
pub type Trampoline = unsafe extern "C" fn(u64, u64, u64, u64, u64) -> Reply;

/// The two result registers. The top byte of the second is zero, or one more than a [`Fault`]'s tag.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Reply(pub u64, pub u64);

impl Reply {
    #[inline(always)]
    pub(crate) fn from_bytes(bytes: [u8; 16]) -> Self {
        let [low, high]: [u64; 2] = zerocopy::transmute!(bytes);
        Self(low, high)
    }

    #[inline(always)]
    pub(crate) fn bytes(self) -> [u8; 16] {
        zerocopy::transmute!([self.0, self.1])
    }

    #[cold]
    pub fn of_fault(fault: Fault) -> Self {
        let mut bytes = [0; 16];
        fault.encode(&mut bytes[RESULT_BYTES..]);
        bytes[RESULT_BYTES] += 1;
        Self::from_bytes(bytes)
    }
}

pub const fn largest(sizes: &[usize]) -> usize {
    let (mut index, mut largest) = (0, 0);
    while index < sizes.len() {
        if sizes[index] > largest {
            largest = sizes[index];
        }
        index += 1;
    }
    largest
}

#[inline(always)]
pub fn take<'a>(wire: &mut &'a [u8], bytes: usize) -> &'a [u8] {
    let taken;
    (taken, *wire) = wire.split_at(bytes);
    taken
}

#[inline(always)]
pub fn take_mut<'a>(wire: &mut &'a mut [u8], bytes: usize) -> &'a mut [u8] {
    let taken;
    (taken, *wire) = core::mem::take(wire).split_at_mut(bytes);
    taken
}

/// Whether arguments fit in the registers, the last of which a large result needs for its place.
pub(crate) const fn in_registers(argument_bytes: usize, result_bytes: usize) -> bool {
    argument_bytes + if result_bytes > RESULT_BYTES { size_of::<u64>() } else { 0 }
        <= ARGUMENT_BYTES
}

/// Carries encoded arguments to the callee through `cross`, and brings back its encoded result.
/// That is not returned, since inside a `Result` it would be unaligned and leave the registers.
#[inline(always)]
pub fn call<const A: usize, const R: usize>(
    arguments: &[u8; A],
    result: &mut [u8; R],
    outbox: &mut Outbox,
    cross: impl FnOnce(Words) -> Reply,
) -> Result<(), Fault> {
    let mut registers = [0; ARGUMENT_BYTES];
    if in_registers(A, R) {
        registers[..A].copy_from_slice(arguments);
    } else {
        // SAFETY: the arguments outlive this function.
        unsafe { outbox.share(arguments.as_ptr(), A)? }.encode(&mut registers[..8]);
    }
    let mut words: Words = zerocopy::transmute!(registers);
    if R > RESULT_BYTES {
        words[4] = if outbox.walled() { outbox.reserve(R)? } else { result.as_mut_ptr() as u64 };
    }
    let reply = cross(words).bytes();
    outbox.recall();
    if let Some(tag) = reply[RESULT_BYTES].checked_sub(1) {
        core::hint::cold_path();
        return Err(Fault::decode(&[tag]).unwrap_or(Fault::Invalid));
    }
    if R <= RESULT_BYTES {
        result.copy_from_slice(&reply[..R]);
    } else if outbox.walled() {
        // SAFETY: that place was reserved above, for as many bytes as `result` has.
        unsafe { outbox.read(words[4], result.as_mut_ptr(), R)? };
    }
    Ok(())
}

/// Gives `body` a private copy of a call's encoded arguments, and sends back what it encodes.
#[inline(always)]
pub fn serve<const A: usize, const R: usize>(
    words: Words,
    inbox: &Inbox,
    body: impl FnOnce(&[u8], &mut [u8]) -> Result<(), Fault>,
) -> Reply {
    let answer = || {
        let (mut arguments, mut result, mut reply) = ([0; A], [0; R], [0; 16]);
        if in_registers(A, R) {
            let registers: [u8; ARGUMENT_BYTES] = zerocopy::transmute!(words);
            arguments.copy_from_slice(&registers[..A]);
        } else {
            let shared = inbox.locate(words[0], A)?;
            // SAFETY: `locate` vouches for `A` bytes there.
            unsafe { shared.copy_to_nonoverlapping(arguments.as_mut_ptr(), A) };
        }
        let room = if R > RESULT_BYTES { Some(inbox.locate(words[4], R)?) } else { None };
        body(&arguments, &mut result)?;
        match room {
            Some(room) => {
                // SAFETY: `locate` vouches for `R` bytes there.
                unsafe { room.copy_from_nonoverlapping(result.as_ptr(), R) };
                inbox.changed(room, R);
            }
            None => reply[..R].copy_from_slice(&result),
        }
        Ok(Reply::from_bytes(reply))
    };
    answer().unwrap_or_else(Reply::of_fault)
}

/// What a fault becomes at a gate that has no way to return one.
#[cold]
pub fn halt(gate: &str, fault: Fault) -> ! {
    panic!("the infallible gate `{gate}` failed: {fault}")
}

/// What the build binds a postcondition to where it is not to be checked. It ignores any arguments.
#[cfg(caisson)]
#[unsafe(export_name = "caisson.predicate.always")]
extern "C" fn always() -> bool {
    true
}
