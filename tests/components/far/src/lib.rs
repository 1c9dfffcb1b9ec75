//! The far end of calls between VMs: it answers at once, keeps its CPU, blocks, or calls back.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::boxed::Box;
use core::hint::black_box;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use gates::{Caller, Fault, Handle, Handles, gate};
use sched::{Bells, FOREVER};
use spin::Mutex;

/// A bell that no shipped component uses.
pub const BELL: Bells = Bells::from_bits(1 << 40);

static HELD: AtomicU64 = AtomicU64::new(0);
static RELEASED: AtomicBool = AtomicBool::new(false);
static NUMBERS: Mutex<Handles<u64>> = Mutex::new(Handles::new(16));

pub fn spawn(function: extern "C" fn(u64) -> !, argument: u64) {
    let thread = monitor::thread::create(function, argument).expect("there is room for a thread");
    sched::admit(thread).expect("the thread is new");
}

pub fn end_thread() -> ! {
    panic!("cannot exit: {:?}", sched::exit())
}

/// Leaves the square of `seed` in the calling compartment's heap. It is in no image and no argument.
pub fn keep_secret(seed: u64) {
    keep(seed.wrapping_mul(seed));
}

/// Keeps the calling VM's CPU.
pub fn spin(duration_ns: u64) {
    let deadline_ns = monitor::now_ns() + duration_ns;
    while monitor::now_ns() < deadline_ns {}
}

/// Leaves `word` in the calling compartment's heap.
pub fn keep(word: u64) {
    black_box(Box::leak(Box::new(word)));
}

#[gate]
pub fn plant(seed: u64) -> Result<(), Fault> {
    keep(seed);
    keep_secret(seed);
    Ok(())
}

/// Adds one to each of `words`, after letting other threads run if `yields`.
#[gate]
pub fn increment(words: &mut [u64], yields: bool) -> Result<(), sched::Error> {
    if yields {
        sched::yield_now()?;
    }
    words.iter_mut().for_each(|word| *word += 1);
    Ok(())
}

/// Blocks until [`release`], and then adds one to each of `words`.
#[gate]
pub fn hold(words: &mut [u64]) -> Result<(), sched::Error> {
    HELD.fetch_add(1, SeqCst);
    while !RELEASED.load(SeqCst) {
        sched::wait(BELL, FOREVER)?;
    }
    increment(words, false)
}

/// How many calls to [`hold`] have begun.
#[gate]
pub fn held() -> Result<u64, Fault> {
    Ok(HELD.load(SeqCst))
}

#[gate]
pub fn release() -> Result<(), sched::Error> {
    RELEASED.store(true, SeqCst);
    sched::ring(BELL)
}

#[gate]
pub fn ring(bells: Bells) -> Result<(), sched::Error> {
    sched::ring(bells)
}

/// Takes this long, in `sched` if it `blocks` and else on the CPU.
#[gate]
pub fn linger(duration_ns: u64, blocks: bool) -> Result<(), sched::Error> {
    let deadline_ns = monitor::now_ns() + duration_ns;
    while monitor::now_ns() < deadline_ns {
        if blocks {
            sched::wait(Bells::NONE, deadline_ns)?;
        }
    }
    Ok(())
}

/// Has `tally` add `numbers`, and then reads them again. Returns its total, and their sum.
#[gate]
pub fn pass_on(numbers: &[u64]) -> Result<(u64, u64), Fault> {
    Ok((tally::add(numbers)?, numbers.iter().sum()))
}

/// Starts a thread of its own that has `tally` add one, so many times.
#[gate]
pub fn chatter(calls: u64) -> Result<(), Fault> {
    extern "C" fn call(calls: u64) -> ! {
        for _ in 0..calls {
            tally::add(&[1]).expect("tally is up");
        }
        end_thread()
    }
    spawn(call, calls);
    Ok(())
}

#[gate]
pub fn store(caller: Caller, number: u64) -> Result<Handle, Fault> {
    NUMBERS.lock().insert(caller, number).or(Err(Fault::OutOfMemory))
}

#[gate]
pub fn load(caller: Caller, handle: Handle) -> Result<Option<u64>, Fault> {
    Ok(NUMBERS.lock().get(caller, handle).copied())
}
