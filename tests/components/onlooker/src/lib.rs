//! A third party to a window or a loan, which can be restarted.

#![no_std]

use core::pin::Pin;

use gates::{Access, Caller, Fault, Pages, Share, Sink, Source, Window, WindowError, gate};

/// Reads a byte, with no check.
#[gate]
pub fn peek(address: u64) -> Result<u8, Fault> {
    // SAFETY: none; the test wants to see what stops it.
    Ok(unsafe { (address as *const u8).read_volatile() })
}

/// Writes a byte, with no check.
#[gate]
pub fn poke(address: u64, byte: u8) -> Result<(), Fault> {
    // SAFETY: none; the test wants to see what stops it.
    unsafe { (address as *mut u8).write_volatile(byte) };
    Ok(())
}

/// The first byte.
#[gate]
pub fn look(caller: Caller, share: Share) -> Result<Result<Option<u8>, WindowError>, Fault> {
    Ok(share.view(caller, Access::Read).map(|view| view.get(0)))
}

/// Opens a static that starts with `byte` to the caller, for good.
#[gate]
pub fn offer(caller: Caller, byte: u8) -> Result<Result<Share, WindowError>, Fault> {
    static OWN: Pages<1> = Pages::new();
    Ok(Window::new().and_then(|window| {
        OWN.view().write(0, &[byte])?;
        let share = window.add(Pin::static_ref(&OWN))?;
        window.open(caller, Access::Read)?;
        core::mem::forget(window);
        Ok(share)
    }))
}

#[gate]
pub fn crash() -> Result<(), Fault> {
    panic!("on request")
}

/// Tells apart runs of bytes that differ in any one, or in their order.
pub fn digest(start: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(start, |all, &byte| all.wrapping_mul(31).wrapping_add(byte.into()))
}

/// Reads it in parts that straddle pages.
pub fn digest_source(source: Source) -> u64 {
    let mut part = [0; 1000];
    (0..source.len()).step_by(part.len()).fold(0, |all, start| {
        let length = source.slice(start..).copy_to(&mut part);
        digest(all, &part[..length])
    })
}

/// What [`append`] puts at `index`, which is never zero.
pub fn pattern(index: usize) -> u8 {
    (index % 251) as u8 + 1
}

pub fn append(sink: &mut Sink, count: usize) {
    let end = sink.len() + count;
    while sink.len() < end {
        let part: [u8; 1000] = core::array::from_fn(|at| pattern(sink.len() + at));
        assert_ne!(sink.extend(&part[..part.len().min(end - sink.len())]), 0);
    }
}

#[gate]
pub fn take(bytes: &[u8]) -> Result<u64, Fault> {
    Ok(digest(0, bytes))
}

#[gate]
pub fn drain(source: Source<'_>) -> Result<u64, Fault> {
    Ok(digest_source(source))
}

#[gate]
pub fn fill(sink: &mut Sink<'_>, count: usize) -> Result<(), Fault> {
    append(sink, count);
    Ok(())
}
