//! Crashes in each way that a component can. Tests find lines here by their closing comments.

#![no_std]

extern crate alloc;

use alloc::vec::Vec;
use core::hint::{black_box, spin_loop};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use gates::{Caller, Cross, Fault, Handle, Handles, gate};
use sched::{Bells, FOREVER};
use spin::Mutex;
use steady::Event;

#[derive(Clone, Copy, Debug, Cross)]
pub enum Failure {
    Write { address: usize },
    Panic,
    Overflow,
    Spin,
    Block,
}

const BLOCK_BYTES: usize = 64 << 10;

static INITIALISED: AtomicU64 = AtomicU64::new(100);
static ZEROED: AtomicU64 = AtomicU64::new(0);
static BLOCKS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
static VALUES: Mutex<Handles<u64>> = Mutex::new(Handles::new(16));
static SERVICE_THREAD: AtomicUsize = AtomicUsize::new(0);
static HOGGING: AtomicBool = AtomicBool::new(false);

/// Gives two statics and the heap's live bytes, and then changes all three.
#[gate]
pub fn touch() -> Result<(u64, u64, u64), Fault> {
    let live_bytes = heap::usage().live_bytes;
    BLOCKS.lock().extend(steady::allocate(BLOCK_BYTES));
    Ok((INITIALISED.fetch_add(1, SeqCst), ZEROED.fetch_add(1, SeqCst), live_bytes))
}

#[gate]
pub fn fail(failure: Failure) -> Result<(), Fault> {
    // A restart has to free a lock too.
    let _held = BLOCKS.lock();
    match failure {
        Failure::Write { address } => strike(address), // calls strike
        Failure::Panic => panic!("fragile was asked to"), // panics
        Failure::Overflow => _ = recurse(0),
        Failure::Spin => spin(),
        Failure::Block => block(), // blocks
    }
    Ok(())
}

#[inline(never)]
fn strike(address: usize) {
    store(address); // calls store
}

#[inline(always)]
fn store(address: usize) {
    // SAFETY: none. The test expects a wall to stop this.
    unsafe { core::ptr::with_exposed_provenance_mut::<u64>(address).write_volatile(1) } // stores
}

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    let frame = black_box([depth; 32]);
    if black_box(true) { recurse(depth + 1) + black_box(&frame)[0] } else { 0 }
}

fn spin() -> ! {
    loop {
        spin_loop();
    }
}

fn block() -> ! {
    loop {
        sched::wait(Bells::NONE, FOREVER).expect("a thread can wait");
    }
}

/// Never returns of its own accord.
#[gate]
pub fn wait_inside() -> Result<(), Fault> {
    steady::note(Event::WaitBegan)?;
    block()
}

#[gate]
pub fn call_onward() -> Result<(), Fault> {
    steady::linger()?;
    steady::note(Event::CallerResumed)
}

/// Has the service keep the CPU once this call has returned.
#[gate]
pub fn hog_later() -> Result<(), Fault> {
    HOGGING.store(true, SeqCst);
    sched::wake(SERVICE_THREAD.load(SeqCst)).or(Err(Fault::Invalid))
}

/// Starts a thread of the compartment's own, and gives its index.
#[gate]
pub fn spawn_worker() -> Result<usize, Fault> {
    extern "C" fn work(_: u64) -> ! {
        loop {
            steady::note(Event::WorkerRan).expect("steady is up");
            steady::nap();
        }
    }
    Ok(spawn(work))
}

#[gate]
pub fn spawn_idler() -> Result<usize, Fault> {
    extern "C" fn idle(_: u64) -> ! {
        block()
    }
    Ok(spawn(idle))
}

fn spawn(function: extern "C" fn(u64) -> !) -> usize {
    let thread = monitor::thread::create(function, 0).expect("there is room for a thread");
    sched::admit(thread).expect("the thread is new");
    thread
}

#[gate]
pub fn open(caller: Caller, value: u64) -> Result<Handle, Fault> {
    VALUES.lock().insert(caller, value).or(Err(Fault::OutOfMemory))
}

#[gate]
pub fn read(caller: Caller, handle: Handle) -> Result<Option<u64>, Fault> {
    Ok(VALUES.lock().get(caller, handle).copied())
}

/// Allocates until that fails, frees nothing, and gives the bytes that it got.
#[gate]
pub fn hoard() -> Result<usize, Fault> {
    let blocks = core::iter::from_fn(|| steady::allocate(BLOCK_BYTES));
    Ok(blocks.map(|block| block.leak().len()).sum())
}

pub fn serve() -> ! {
    SERVICE_THREAD.store(monitor::thread::current(), SeqCst);
    // `steady` is down at times, in a test that restarts it too.
    let _ = steady::note(Event::ServiceStarted);
    assert!(steady::count(Event::ServicePoisoned).unwrap_or(0) == 0, "the service is poisoned");
    while !HOGGING.load(SeqCst) {
        sched::wait(Bells::NONE, FOREVER).expect("a thread can wait");
    }
    spin()
}
