//! A gate for each kind of argument, and gates that misbehave on request.

#![no_std]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gates::{Caller, Cross, Fault, Handle, Handles, Sink, Source, gate};
use spin::Mutex;

pub const FRAME_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Cross)]
pub enum Shape {
    Point,
    Letter(char),
    Box { width: u16, height: f64, filled: bool },
}

static NUMBERS: Mutex<Handles<u64>> = Mutex::new(Handles::new(16));
static COUNT: AtomicU64 = AtomicU64::new(0);

/// A digest that depends on every byte and on their order.
pub fn digest(bytes: &[u8]) -> u64 {
    bytes.iter().fold(bytes.len() as u64, |sum, &byte| sum.wrapping_mul(31) ^ u64::from(byte))
}

/// Uses `frames` times [`FRAME_BYTES`] of the calling compartment's stack, and returns `frames`.
#[inline(never)]
pub fn descend(frames: u64) -> u64 {
    let mut frame = [1u8; FRAME_BYTES];
    black_box(&mut frame);
    if frames == 0 { 0 } else { descend(frames - 1) + u64::from(black_box(&frame)[0]) }
}

/// A bug for the calling compartment's hardening to find.
pub fn byte_after(bytes: &[u8]) -> u8 {
    // SAFETY: none is claimed.
    unsafe { black_box(bytes.as_ptr_range().end).read() }
}

/// Only this compartment may call it, as it has no gate.
pub fn count_without_a_gate() -> u64 {
    COUNT.fetch_add(1, Relaxed) + 1
}

/// Fills every argument register.
#[gate(infallible)]
pub fn digits(a: u64, b: u64, c: u64, d: u64, e: u64) -> u64 {
    [a, b, c, d, e].iter().fold(0, |number, digit| number * 10 + digit)
}

#[gate]
pub fn swap(first: Shape, second: Option<Shape>) -> Result<(Option<Shape>, Shape), Fault> {
    Ok((second, first))
}

/// Neither its argument nor its result fits in registers.
#[gate]
pub fn reversed(mut words: [u64; 100]) -> Result<[u64; 100], Fault> {
    words.reverse();
    Ok(words)
}

#[gate]
pub fn digest_slice(bytes: &[u8]) -> Result<u64, Fault> {
    Ok(digest(bytes))
}

#[gate]
pub fn digest_text(text: &str) -> Result<u64, Fault> {
    Ok(digest(text.as_bytes()))
}

#[gate]
pub fn reverse(bytes: &mut [u8]) -> Result<(), Fault> {
    bytes.reverse();
    Ok(())
}

/// Appends as much of `from` as fits, and returns how much that is.
#[gate]
pub fn copy(from: Source<'_>, to: &mut Sink<'_>) -> Result<usize, Fault> {
    let mut bytes = vec![0; from.len()];
    from.copy_to(&mut bytes);
    Ok(to.extend(&bytes))
}

#[gate]
pub fn widen(narrow: &[u16], wide: &mut Sink<'_, u64>) -> Result<bool, Fault> {
    Ok(narrow.iter().all(|&number| wide.push(number.into())))
}

#[gate]
pub fn caller_index(caller: Caller) -> Result<usize, Fault> {
    Ok(caller.index())
}

#[gate]
pub fn store(caller: Caller, number: u64) -> Result<Option<Handle>, Fault> {
    Ok(NUMBERS.lock().insert(caller, number).ok())
}

#[gate]
pub fn load(caller: Caller, handle: Handle) -> Result<Option<u64>, Fault> {
    Ok(NUMBERS.lock().get(caller, handle).copied())
}

#[gate(infallible)]
pub fn peek(address: usize) -> u64 {
    // SAFETY: the address is of a live word. Whether a wall forbids it is what is being tested.
    unsafe { (address as *const u64).read_volatile() }
}

#[gate(infallible)]
pub fn poke(address: usize, value: u64) {
    // SAFETY: as in `peek`, and the word is an atomic.
    unsafe { (address as *mut u64).write_volatile(value) }
}

#[gate(infallible)]
pub fn recurse() -> u64 {
    descend(u64::MAX)
}

/// Allocates, grows and frees many times what a 1 MiB heap holds, and checks each block.
#[gate(infallible)]
pub fn churn() {
    let live_bytes = heap::usage().live_bytes;
    let mut blocks: [Vec<u8>; 16] = Default::default();
    for round in 0..4000 {
        let mark = round % blocks.len();
        let block = &mut blocks[mark];
        assert!(block.iter().all(|&byte| usize::from(byte) == mark), "a block was overwritten");
        if round % 3 == 0 {
            *block = Vec::new();
        }
        block.resize(round * 37 % 8000, mark as u8);
    }
    drop(blocks);
    assert_eq!(heap::usage().live_bytes, live_bytes);
}

#[gate(infallible)]
pub fn can_allocate(bytes: usize) -> bool {
    let mut block = Vec::<u8>::new();
    let reserved = block.try_reserve_exact(bytes).is_ok();
    black_box(block);
    reserved
}
