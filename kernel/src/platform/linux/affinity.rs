//! Keeps processes that hand the CPU to each other on one of the host's.
//!
//! Left to itself the host wakes each on an idle CPU, which costs several times the switch. A
//! process that has run for a whole tick is let go, so that the host can still move the system.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use abi::layout::MAX_SPACES;
use linux_raw_sys::general::{__NR_getcpu, __NR_sched_getaffinity, __NR_sched_setaffinity};
use spin::Once;

use super::host;

/// A host that may have more refuses to fill a set of this size, and then nothing is pinned.
const MAX_CPUS: usize = 1024;

type Set = [u64; MAX_CPUS / 64];

/// The CPUs that the run was given, if the host would say.
static ALLOWED: Once<Option<Set>> = Once::new();

/// For each space, one more than the CPU that its process is held on, or zero.
static PINNED: [AtomicU32; MAX_SPACES] = [const { AtomicU32::new(0) }; MAX_SPACES];

fn allowed() -> Option<&'static Set> {
    let ask = || {
        let mut set: Set = [0; _];
        let arguments = [0, size_of::<Set>() as u64, set.as_mut_ptr() as u64];
        // SAFETY: the call writes at most the set.
        unsafe { host::call(__NR_sched_getaffinity, arguments) }.ok().map(|_| set)
    };
    ALLOWED.call_once(ask).as_ref()
}

/// If the host refuses, things are only slower.
fn confine(process: u64, set: &Set) {
    let arguments = [process, size_of::<Set>() as u64, set.as_ptr() as u64];
    // SAFETY: the call reads the set.
    let _ = unsafe { host::call(__NR_sched_setaffinity, arguments) };
}

/// Holds the process of `space` on the CPU that the `running` one is on.
pub fn pin(running: usize, space: usize, process: u64) {
    let known = PINNED[running].load(Relaxed).checked_sub(1);
    let Some(cpu) = known.or_else(|| allowed().and_then(|_| current_cpu())) else { return };
    if PINNED[space].swap(cpu + 1, Relaxed) != cpu + 1 {
        let mut set: Set = [0; _];
        set[cpu as usize / 64] = 1 << (cpu % 64);
        confine(process, &set);
    }
}

pub fn inherit(parent: usize, child: usize) {
    PINNED[child].store(PINNED[parent].load(Relaxed), Relaxed);
}

/// Lets the host move the running process.
pub fn unpin() {
    if PINNED[crate::spaces::current()].swap(0, Relaxed) != 0
        && let Some(allowed) = allowed()
    {
        confine(0, allowed);
    }
}

fn current_cpu() -> Option<u32> {
    let mut cpu = 0u32;
    // SAFETY: the call writes one number.
    unsafe { host::call(__NR_getcpu, [&raw mut cpu as u64]) }.ok().map(|_| cpu)
}
