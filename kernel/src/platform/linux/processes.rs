//! Address spaces, each of which is a process of the host.
//!
//! The processes share their descriptors and all memory but the application's, the monitor's stacks
//! included. One runs, and the others wait with every signal blocked. So a change of space is a call
//! that returns in another process, and the rest of the monitor sees one CPU.

use core::arch::global_asm;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use abi::boot::STATUS_FAULT;
use abi::call::Error;
use abi::layout::{ARENA_BASE, MAX_SPACES, STACK_GUARD_BYTES};
use abi::plan::MONITOR_KEY;
use linux_raw_sys::errno::ECHILD;
use linux_raw_sys::general::{
    __NR_clone, __NR_eventfd2, __NR_exit_group, __NR_getcpu, __NR_getpid, __NR_getppid, __NR_mmap,
    __NR_prctl, __NR_rt_sigprocmask, __NR_sched_getaffinity, __NR_sched_setaffinity,
    __NR_setitimer, __NR_waitid, __WALL, CLONE_FILES, CLONE_PARENT, MAP_ANONYMOUS, MAP_PRIVATE,
    P_PID, SIGCHLD, SIGKILL, WEXITED, WNOHANG,
};
use linux_raw_sys::prctl::PR_SET_PDEATHSIG;
use zerocopy::IntoBytes;

use super::{affinity, host, io, memory, signals};
use crate::cpu::{self, Controls};
use crate::memory::READ_WRITE;
use crate::plan;
use crate::report::{self, Cause};
use crate::spaces::{self, INITIAL};

/// The calls that this module makes, but for `clone` and `prctl`.
pub const CALLS: [u32; 8] = [
    __NR_rt_sigprocmask,
    __NR_sched_setaffinity,
    __NR_getcpu,
    __NR_setitimer,
    __NR_getppid,
    __NR_eventfd2,
    __NR_waitid,
    __NR_sched_getaffinity,
];

/// Every later process is a child of the first, and ends with it.
pub const CLONE_FLAGS: [u32; 2] = [CLONE_FILES | SIGCHLD, CLONE_FILES | SIGCHLD | CLONE_PARENT];

const OWN_STACK_BYTES: u64 = 64 << 10;

/// How often the first process looks whether the one that has the CPU is still there.
const PATIENCE_MS: i32 = 1000;

/// For each space, its process, or zero, and one more than the eventfd that gives that the CPU.
static IDS: [AtomicU32; MAX_SPACES] = [const { AtomicU32::new(0) }; MAX_SPACES];
static WAKERS: [AtomicU32; MAX_SPACES] = [const { AtomicU32::new(0) }; MAX_SPACES];

/// The process that has the CPU, or is about to.
static RUNNING: AtomicU32 = AtomicU32::new(0);

/// Where the monitor's stack was left, and the top of the one that each process has to itself.
static STACK_POINTER: AtomicU64 = AtomicU64::new(0);
static OWN_STACK: AtomicU64 = AtomicU64::new(0);

global_asm!(
    include_str!("processes.S"),
    stack_pointer = sym STACK_POINTER,
    own_stack = sym OWN_STACK,
    password = sym host::PASSWORD,
    hand_over = sym hand_over,
    begin = sym begin,
    clone = const __NR_clone,
);

unsafe extern "C" {
    fn caisson_change_process(from: usize, to: usize, ending: bool);
    fn caisson_clone(flags: u64, space: usize, parent: u64) -> u64;
}

/// Needs the keys.
pub fn start() {
    // Just past the ELF file, it needs no page tables of its own for each fork to copy.
    let ends = plan().regions.iter().map(|region| region.span.end);
    let place = ends.filter(|&end| end < ARENA_BASE).max().unwrap_or(0) + STACK_GUARD_BYTES;
    let kind = MAP_PRIVATE | MAP_ANONYMOUS;
    // SAFETY: the calls take no memory, and the mapping is a new one.
    let (id, stack) = unsafe {
        let stack = host::call(__NR_mmap, [place, OWN_STACK_BYTES, 0, kind.into(), u64::MAX]);
        (host::require("getpid", host::call(__NR_getpid, [])), host::require("a stack", stack))
    };
    if let Err(error) = memory::protect(stack..stack + OWN_STACK_BYTES, READ_WRITE, MONITOR_KEY) {
        report::refuse(format_args!("cannot protect a stack of the monitor's: {error:?}"));
    }
    if stack == place {
        memory::keep_host_mappings_back();
    }
    OWN_STACK.store(stack + OWN_STACK_BYTES, Relaxed);
    IDS[INITIAL].store(id as u32, Relaxed);
    RUNNING.store(id as u32, Relaxed);
}

/// The first process, and then the others.
pub fn ids() -> impl Iterator<Item = u64> {
    IDS.iter().map(|id| id.load(Relaxed).into()).filter(|&id| id != 0)
}

pub fn id(space: usize) -> u64 {
    IDS[space].load(Relaxed).into()
}

fn waker(space: usize) -> i32 {
    WAKERS[space].load(Relaxed) as i32 - 1
}

/// A space's eventfd outlasts it, and serves the next of that number.
fn make_waker(space: usize) -> Result<(), Error> {
    if waker(space) < 0 {
        // SAFETY: the call takes no memory.
        let fd = unsafe { host::call(__NR_eventfd2, [0, 0]) }.or(Err(Error::OutOfMemory))?;
        WAKERS[space].store(fd as u32 + 1, Relaxed);
    }
    Ok(())
}

pub fn fork(child: usize, with_memory: bool) -> Result<(), Error> {
    let parent = spaces::current();
    [parent, child].into_iter().try_for_each(make_waker)?;
    affinity::pin(parent, parent, id(parent));
    let flags = CLONE_FLAGS[usize::from(parent != INITIAL)];
    // SAFETY: the child leaves the shared stack at once, and only reads until it is given the CPU.
    let clone = || unsafe { caisson_clone(flags.into(), child, id(INITIAL)) };
    let made = host::decode(memory::for_fork(with_memory, clone)?).or(Err(Error::OutOfMemory))?;
    IDS[child].store(made as u32, Relaxed);
    affinity::inherit(parent, child);
    Ok(())
}

/// A new process's first steps, which it takes beside its parent.
extern "C" fn begin(space: usize, parent: u64) {
    signals::replace_mask(u64::MAX);
    // SAFETY: neither call takes memory.
    unsafe {
        let _ = host::call(__NR_prctl, [PR_SET_PDEATHSIG.into(), SIGKILL.into()]);
        // The parent may have gone before that took effect.
        if host::call(__NR_getppid, []) != Ok(parent) {
            exit(0);
        }
    }
    let _ = signals::start_ticks();
    signals::map_stack();
    await_turn(space);
}

pub fn enter(from: usize, to: usize, ending: bool) {
    let (fs_base, controls) = (cpu::fs_base(), Controls::read());
    let mask = signals::replace_mask(u64::MAX);
    affinity::pin(from, to, id(to));
    RUNNING.store(id(to) as u32, Relaxed);
    if ending {
        IDS[from].store(0, Relaxed);
    }
    // SAFETY: no signal can put a frame on a shared stack while this process waits.
    unsafe { caisson_change_process(from, to, ending) };
    cpu::set_fs_base(fs_base);
    controls.load();
    // These hold what some compartment had in them when this process last ran.
    cpu::scrub();
    signals::replace_mask(mask);
    signals::make_up_for_tick();
}

/// Once `to` is woken, this process may write nothing but its own stack.
extern "C" fn hand_over(from: usize, to: usize, ending: bool) {
    let _ = io::write(waker(to), 1u64.as_bytes());
    if ending {
        exit(0);
    }
    await_turn(from);
}

fn await_turn(space: usize) {
    // Only the first process is sent the host's signals, and only it hears of another's death.
    while space == INITIAL && !io::relay_signals_until(waker(space), PATIENCE_MS) {
        check_running();
    }
    while io::read(waker(space), 0u64.as_mut_bytes()).is_err() {}
}

/// Ends the run if the host has killed the process that had the CPU, which no other can now get.
fn check_running() {
    let running = RUNNING.load(Relaxed);
    let arguments = [P_PID.into(), running.into(), 0, (WEXITED | WNOHANG | __WALL).into()];
    // SAFETY: the call is given no memory.
    let gone = unsafe { host::call(__NR_waitid, arguments) } == Err(ECHILD);
    if gone && RUNNING.load(Relaxed) == running && u64::from(running) != id(INITIAL) {
        RUNNING.store(id(INITIAL) as u32, Relaxed);
        let message =
            format_args!("the host has killed process {running}, which was part of this image");
        report::fail(Cause::Fault, "monitor", STATUS_FAULT, message);
    }
}

/// The launcher takes the status from the first process, whose end is also the end of the others.
pub fn halt(status: u8) -> ! {
    if u64::from(RUNNING.load(Relaxed)) != id(INITIAL) {
        enter(spaces::current(), INITIAL, true);
    }
    exit(status)
}

fn exit(status: u8) -> ! {
    loop {
        // SAFETY: the call takes no memory.
        let _ = unsafe { host::call(__NR_exit_group, [status.into()]) };
    }
}
