//! Uses the windows and the loans of its callers, in Rust and in C, and passes some on.

#![no_std]

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use gates::{Access, Caller, Compartment, Fault, Share, Sink, Source, WindowError, gate};

unsafe extern "C" {
    safe fn lodger_c_peek(address: u64) -> u8;
    safe fn lodger_c_poke(address: u64, byte: u8);
    safe fn lodger_c_check(from: u32, address: u64, length: u64, access: u32) -> u32;
    safe fn lodger_c_meddle(window: u64, address: u64) -> bool;
    safe fn lodger_c_offer(to: u32, byte: u8) -> u64;
}

/// Reads a byte, with no check.
#[gate]
pub fn peek(address: u64) -> Result<u8, Fault> {
    Ok(lodger_c_peek(address))
}

/// Writes a byte, with no check.
#[gate]
pub fn poke(address: u64, byte: u8) -> Result<(), Fault> {
    lodger_c_poke(address, byte);
    Ok(())
}

/// Writes `byte`, has `onlooker` add one, and reads the result.
#[gate]
pub fn pass_on(address: u64, byte: u8) -> Result<u8, Fault> {
    lodger_c_poke(address, byte);
    onlooker::poke(address, onlooker::peek(address)? + 1)?;
    Ok(lodger_c_peek(address))
}

/// Adds one to the last byte, and returns the address at which it found the first.
#[gate]
pub fn bump(
    caller: Caller,
    share: Share,
    access: Access,
) -> Result<Result<u64, WindowError>, Fault> {
    Ok(share.view(caller, access).and_then(|view| {
        let last = view.len() - 1;
        view.write(last, &[view.get(last).unwrap_or_default() + 1])?;
        Ok(view.as_ptr() as u64)
    }))
}

#[gate]
pub fn show_onlooker(share: Share) -> Result<Result<Option<u8>, WindowError>, Fault> {
    onlooker::look(share)
}

/// What `caisson_window_check` says.
#[gate]
pub fn check(caller: Caller, share: Share, access: Access) -> Result<u32, Fault> {
    Ok(lodger_c_check(
        Compartment::from(caller).index(),
        share.address,
        share.length,
        access as u32,
    ))
}

/// Whether every attempt to manage another's window, or to open another's memory, is refused.
#[gate]
pub fn meddle(window: u64, address: u64) -> Result<bool, Fault> {
    Ok(lodger_c_meddle(window, address))
}

/// Opens a page of its C heap that starts with `byte` to the caller, and returns its address.
#[gate]
pub fn offer(caller: Caller, byte: u8) -> Result<u64, Fault> {
    Ok(lodger_c_offer(Compartment::from(caller).index(), byte))
}

/// Where it found the bytes, and their digest, which `onlooker` must agree with.
#[gate]
pub fn take(bytes: &[u8]) -> Result<(u64, u64), Fault> {
    let digest = onlooker::digest(0, bytes);
    assert_eq!(onlooker::take(bytes)?, digest);
    Ok((bytes.as_ptr() as u64, digest))
}

static LINGERING: AtomicBool = AtomicBool::new(false);

#[gate]
pub fn is_lingering() -> Result<bool, Fault> {
    Ok(LINGERING.load(Relaxed))
}

#[gate]
pub fn dismiss() -> Result<(), Fault> {
    LINGERING.store(false, Relaxed);
    Ok(())
}

/// Whether the bytes are still the same when another thread calls [`dismiss`].
#[gate]
pub fn linger(bytes: &[u8]) -> Result<bool, Fault> {
    let before = onlooker::digest(0, bytes);
    LINGERING.store(true, Relaxed);
    while LINGERING.load(Relaxed) {
        sched::yield_now().or(Err(Fault::Crashed))?;
    }
    Ok(onlooker::digest(0, core::hint::black_box(bytes)) == before)
}

#[gate]
pub fn spell(text: &str) -> Result<u64, Fault> {
    Ok(text.as_ptr() as u64)
}

/// Adds one to each byte, and returns where it found them.
#[gate]
pub fn change(bytes: &mut [u8]) -> Result<u64, Fault> {
    bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
    Ok(bytes.as_ptr() as u64)
}

/// The digest, which `onlooker` must agree with. It also reads `address`, unless that is zero.
#[gate]
pub fn drain(source: Source<'_>, address: u64) -> Result<u64, Fault> {
    if address != 0 {
        lodger_c_peek(address);
    }
    let digest = onlooker::digest_source(source);
    assert_eq!(onlooker::drain(source)?, digest);
    Ok(digest)
}

/// Appends `own` bytes, and has `onlooker` append `more`. First it reads `address`, unless that is zero.
#[gate]
pub fn fill(sink: &mut Sink<'_>, own: usize, more: usize, address: u64) -> Result<u8, Fault> {
    let found = if address == 0 { 0 } else { lodger_c_peek(address) };
    onlooker::append(sink, own);
    onlooker::fill(sink, more).map(|()| found)
}
