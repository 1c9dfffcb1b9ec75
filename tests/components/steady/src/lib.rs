//! Keeps count of what `fragile` does, where a restart of that cannot wipe it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use gates::{Cross, Fault, gate};
use sched::Bells;

#[derive(Clone, Copy, Debug, Cross)]
pub enum Event {
    ServiceStarted,
    /// The service is to panic whenever it starts.
    ServicePoisoned,
    WorkerRan,
    WaitBegan,
    LingerBegan,
    LingerReleased,
    LingerEnded,
    /// `fragile` has gone on after its call to [`linger`].
    CallerResumed,
}

static COUNTS: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

static LEDGER: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

#[gate]
pub fn note(event: Event) -> Result<(), Fault> {
    COUNTS[event as usize].fetch_add(1, SeqCst);
    Ok(())
}

#[gate]
pub fn count(event: Event) -> Result<u64, Fault> {
    Ok(COUNTS[event as usize].load(SeqCst))
}

/// The address of a static's second word.
#[gate]
pub fn expose() -> Result<usize, Fault> {
    Ok(black_box(&LEDGER)[1].as_ptr().expose_provenance())
}

/// Returns once [`Event::LingerReleased`] has been noted.
#[gate]
pub fn linger() -> Result<(), Fault> {
    note(Event::LingerBegan)?;
    while count(Event::LingerReleased)? == 0 {
        nap();
    }
    note(Event::LingerEnded)
}

#[gate]
pub fn can_allocate(bytes: usize) -> Result<bool, Fault> {
    Ok(allocate(bytes).is_some())
}

#[gate]
pub fn crash() -> Result<(), Fault> {
    panic!("steady was asked to")
}

/// A block that has been written to, so that it takes real memory.
pub fn allocate(bytes: usize) -> Option<Vec<u8>> {
    let mut block = Vec::new();
    block.try_reserve_exact(bytes).ok()?;
    block.resize(bytes, 0xa5);
    Some(black_box(block))
}

/// Lets other threads run for about a millisecond.
pub fn nap() {
    sched::wait(Bells::NONE, monitor::now_ns() + 1_000_000).expect("a thread can wait");
}
